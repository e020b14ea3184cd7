# An adapter for the R package lmtp: shifts and scalings of a dose at two nodes, alone or beside a flag.
#
# It runs in sample, with main-terms GLMs and no trimming. lmtp then fits every regression by least squares,
# and learns each ratio by a logistic classifier.

estimate <- function(method, data, treatment, doses, move, ...) {
  shifted <- data
  shifted[doses] <- lapply(data[doses], move)
  control <- lmtp::lmtp_control(.trim = 1, .learners_outcome_folds = 2, .learners_trt_folds = 2)
  found <- getExportedValue("lmtp", paste0("lmtp_", tolower(sub("^L", "", method))))(
    data, treatment, "Y", "W", shifted = shifted, mtp = TRUE, outcome_type = "continuous",
    learners_outcome = "SL.glm", learners_trt = "SL.glm", folds = 1, control = control, ...
  )$estimate
  c(estimate = found@x, std_error = found@std_error)
}

doses <- function(data, estimator, move) {
  estimate(estimator, data, c("A1", "A2"), c("A1", "A2"), move, time_vary = list(NULL, "L2"))
}

shift <- function(data, estimator) list("ey_regimen[shift]" = doses(data, estimator, function(a) a + 0.3))

scaling <- function(data) list("ey_regimen[scale]" = doses(data, "LTMLE", function(a) 0.92 * a))

vector_shift <- function(data) {
  treatment <- list(c("F1", "D1"), c("F2", "D2"))
  list("ey_regimen[shift]" = estimate("LTMLE", data, treatment, c("D1", "D2"), function(a) a + 0.3))
}
