# Adapters for the R package tmle, for two arms and main-terms GLMs.

# One row for each estimand that tmle() reports, with the untargeted plug-in as the initial estimate.
tmle_rows <- function(fitted) {
  found <- fitted$estimates
  start <- colMeans(fitted$Qinit$Q)
  row <- function(part, initial, variance = part$var.psi) {
    c(estimate = part$psi, std_error = sqrt(variance), ci_lower = part$CI[[1]], ci_upper = part$CI[[2]],
      initial_estimate = unname(initial))
  }
  rows <- list(ey0 = row(found$EY0, start[1]), ey1 = row(found$EY1, start[2]), ate = row(found$ATE, diff(start)))
  if (!is.null(found$RR)) {
    rows$rr <- row(found$RR, exp(diff(log(start))), found$RR$var.log.psi)
    rows$or <- row(found$OR, exp(diff(qlogis(start))), found$OR$var.log.psi)
  }
  rows
}

# tmle() fits its own nuisances, in sample. Every column but Y, A and Delta is a covariate.
fit <- function(data, gbound = NULL) {
  W <- data[setdiff(names(data), c("Y", "A", "Delta"))]
  names(W) <- paste0("W", seq_along(W))
  terms <- paste(colnames(model.matrix(~ -1 + ., W)), collapse = " + ")
  tmle_rows(tmle::tmle(
    data$Y, data$A, W,
    Delta = if (is.null(data[["Delta"]])) rep(1, nrow(data)) else data$Delta,
    family = if (all(data$Y %in% c(0, 1, NA))) "binomial" else "gaussian",
    Qform = paste("Y ~ A +", terms), gform = paste("A ~", terms),
    g.Deltaform = if (!is.null(data[["Delta"]])) paste("Delta ~ A +", terms),
    gbound = gbound, cvQinit = FALSE, prescreenW.g = FALSE, evalATT = FALSE
  ))
}
