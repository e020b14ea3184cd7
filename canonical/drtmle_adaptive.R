# Outcome-adaptive TMLE by the R package drtmle, in sample. Its `tmle` slot has the curve at the targeted fit.
fit <- function(data, design, formula, tolg) {
  # The mechanism reads the predictions under `arms`.
  call <- function(arms) {
    found <- drtmle::drtmle(
      Y = data$Y, A = data$A, W = data[grep("^W", names(data))], a_0 = c(0, 1), family = binomial(),
      glm_Q = formula, glm_g = paste0("Q", arms, "W", collapse = " + "),
      adapt_g = TRUE, stratify = FALSE, cvFolds = 1, tolg = tolg, use_future = FALSE
    )
    list(tmle = found$tmle, initial = found$gcomp$est)
  }
  row <- function(found, contrast) {
    c(
      estimate = sum(contrast * found$tmle$est),
      std_error = sqrt(c(contrast %*% found$tmle$cov %*% contrast)),
      initial_estimate = sum(contrast * found$initial)
    )
  }
  if (design == "shared") {
    both <- call(c(0, 1))
    return(list(ey0 = row(both, c(1, 0)), ey1 = row(both, c(0, 1)), ate = row(both, c(-1, 1))))
  }
  # One call for each arm gives no covariance between them.
  list(ey0 = row(call(0), c(1, 0)), ey1 = row(call(1), c(0, 1)))
}
