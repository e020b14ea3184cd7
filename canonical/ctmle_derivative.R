# C-TMLE0 by the R package ctmle. R fits everything: a main-terms outcome GLM, and glmnet at two penalties.
fit <- function(data, penalty, partner, gbound) {
  W <- data[grep("^W", names(data))]
  outcome <- glm(Y ~ ., binomial, data)
  Q <- sapply(0:1, function(arm) predict(outcome, transform(data, A = arm), type = "response"))
  lambda <- sort(c(penalty, partner), decreasing = TRUE)
  path <- glmnet::glmnet(as.matrix(W), data$A, family = "binomial", lambda = lambda, thresh = 1e-16)
  g <- predict(path, as.matrix(W), type = "response")[, match(c(penalty, partner), lambda)]
  found <- ctmle::ctmleGlmnet(
    data$Y, data$A, W, Q = Q, ctmletype = 3, g1W = g[, 1], g1WPrev = g[, 2], gbound = gbound, alpha = 0.9995
  )
  list(ate = c(estimate = found$est, std_error = sqrt(c(found$var.psi)), initial_estimate = mean(Q[, 2] - Q[, 1])))
}
