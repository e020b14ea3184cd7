# An adapter for the R package lmtp, with saturated learners and no trimming, for two nodes.
#
# lmtp pools the arms in its regressions and learns each ratio by classification. With a mean for every cell,
# both equal the fits on the followers.

# SuperLearner looks its learners up from the global environment.
assign("SL.cells", envir = globalenv(), function(Y, X, newX, ...) {
  fit <- structure(list(means = tapply(Y, cell(X), mean), overall = mean(Y)), class = "SL.cells")
  list(pred = predict(fit, newX), fit = fit)
})
cell <- function(X) as.character(drop(data.matrix(X) %*% 4^(seq_along(X) - 1)))
registerS3method("predict", "SL.cells", function(object, newdata, ...) {
  found <- as.vector(object$means[cell(newdata)])
  replace(found, is.na(found), object$overall)
})

# lmtp takes no fold labels, so its task is told to use those in `split`.
split <- new.env()
lmtp:::LmtpTask$set("private", "make_folds", overwrite = TRUE, eval(bquote(function(V) .(split)$folds)))

estimate <- function(method, data, shifted, folds = rep(0, nrow(data)), ...) {
  rows <- seq_len(nrow(data))
  count <- length(unique(folds))
  split$folds <- lapply(seq_len(count), function(v) {
    origami::make_fold(v, rows[count == 1 | folds != v - 1], rows[folds == v - 1])
  })
  shifted[c("C1", "C2")] <- 1
  control <- lmtp::lmtp_control(.trim = 1, .learners_outcome_folds = 2, .learners_trt_folds = 2)
  getExportedValue("lmtp", paste0("lmtp_", method))(
    data, c("A1", "A2"), time_vary = list("L1", "L2"), cens = c("C1", "C2"), shifted = shifted, mtp = TRUE,
    learners_outcome = "SL.cells", learners_trt = "SL.cells", folds = count, control = control, ...
  )$estimate
}

row <- function(found, value = found@x) c(estimate = value, std_error = found@std_error)
always <- function(data) transform(data, A1 = 1, A2 = 0 * A2 + 1)

end_of_study <- function(data, folds, method = "tmle") {
  list("ey_regimen[always]" = row(estimate(method, data, always(data), folds, outcome = "Y")))
}

# lmtp reports one minus the incidence.
competing <- function(data) {
  found <- estimate("tmle", data, always(data), outcome = c("Y1", "Y2"), compete = c("D1", "D2"), outcome_type = "survival")
  list("cif_regimen[always, relapse @ t=2]" = row(found, 1 - found@x))
}

# lmtp takes one shifted arm for each row. Every policy probability is a multiple of a quarter, so four copies
# of each unit, joined by id, realise the policy exactly.
categorical <- function(data) {
  data[c("A1", "A2")] <- lapply(data[c("A1", "A2")], as.character)
  data[c("A1", "A2")] <- Map(factor, data[c("A1", "A2")], list(c("high", "low", "standard"), c("keep", "raise", "stop")))
  setting <- function(data, first, second) {
    data$A1[] <- first
    data$A2[!is.na(data$A2)] <- second[!is.na(data$A2)]
    data
  }
  rule <- setting(data, "standard", ifelse(data$L2 == 1, "raise", "keep"))
  copies <- cbind(data[rep(seq_len(nrow(data)), 4), ], unit = seq_len(nrow(data)))
  copy <- rep(1:4, each = nrow(data))
  second <- ifelse(copies$A1 == "high", c("keep", "keep", "stop", "stop")[copy], c("keep", "raise", "raise", "stop")[copy])
  mix <- setting(copies, c("high", "high", "low", "standard")[copy], second)
  list(
    "ey_regimen[rule]" = row(estimate("tmle", data, rule, outcome = "Y")),
    "ey_regimen[mix]" = row(estimate("tmle", copies, mix, outcome = "Y", id = "unit"))
  )
}
