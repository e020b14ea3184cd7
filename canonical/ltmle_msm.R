# An adapter for ltmleMSM: a logit model in the number of treated nodes, over the four regimens of two nodes.
# With an event at each node, the horizon is a term too. The mechanism is the pooled one of ltmle.R.

source("canonical/ltmle.R")

fit <- function(data) {
  named <- function(letter) grep(paste0("^", letter), names(data), value = TRUE)
  survival <- length(named("Y")) > 1
  gform <- mechanism(data, data, rep(1, nrow(data)))
  data[named("C")] <- lapply(data[named("C")], function(stays) ltmle::BinaryToCensoring(is.uncensored = stays))
  arms <- rbind(c(0, 0, 1, 1), c(0, 1, 0, 1))
  terms <- c("dose", if (survival) "time")
  summaries <- if (survival) c(arms[1, ], rep(1, 4), colSums(arms), rep(2, 4)) else colSums(arms)
  found <- suppressMessages(ltmle::ltmleMSM(
    data, Anodes = named("A"), Cnodes = named("C"), Lnodes = "L2", Ynodes = named("Y"), final.Ynodes = named("Y"),
    survivalOutcome = survival, regimes = array(rep(arms, each = nrow(data)), c(nrow(data), 2, 4)),
    summary.measures = array(summaries, c(4, length(terms), length(named("Y"))), list(NULL, terms, NULL)),
    working.msm = paste("Y ~", paste(terms, collapse = " + ")), msm.weights = NULL,
    gform = array(gform, c(dim(gform), 4)), stratify = TRUE, variance.method = "ic", estimate.time = FALSE
  ))
  table <- summary(found)$cmat
  data.frame(
    estimand = sprintf("msm_regimen[%s]", c("intercept", terms)), estimate = table[, "Estimate"], std_error = table[, "Std. Error"]
  )
}
