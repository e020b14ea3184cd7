# Adapters for the selectors of the R package ctmle. Every column but Y and A is a covariate, and Y is binary.

covariates <- function(data) as.matrix(data[setdiff(names(data), c("Y", "A"))])

# (n, 2): a main-terms logistic regression, or the overall mean, under each arm.
regression <- function(data, outcome) {
  fitted <- glm(if (outcome == "right") Y ~ . else Y ~ 1, binomial, data)
  sapply(0:1, function(arm) predict(fitted, transform(data, A = arm), type = "response"))
}

shared <- function(data, outcome) {
  list(Y = data$Y, A = data$A, W = covariates(data), Q = regression(data, outcome), family = "binomial",
       alpha = 0.9995, gbound = 0.025, like_type = "loglike", PEN = TRUE)
}

# Forward selection, or the covariates in the frame's order.
forward <- function(data, strategy, outcome) {
  given <- shared(data, outcome)
  ordered <- list(preOrder = strategy != "greedy", order = seq_len(ncol(given$W)))
  list(ate = c(estimate = do.call(ctmle::ctmleDiscrete, c(given, ordered))$est))
}

# The package's functions, in an environment where some of the names that they call can be bound anew.
package_copy <- function() {
  copy <- new.env(parent = asNamespace("ctmle"))
  for (name in ls(asNamespace("ctmle"))) {
    value <- get(name, asNamespace("ctmle"))
    if (is.function(value)) copy[[name]] <- `environment<-`(value, copy)
  }
  copy
}

# R's construction and final step, at the position `selected`, from 1, or at the one that R itself selects.
sequence <- function(data, strategy, outcome, lambdas, selected = NULL) {
  given <- c(shared(data, outcome), ctmletype = 1)
  copy <- package_copy()
  if (!is.null(selected)) copy$cv_general <- copy$cv_glmnet <- function(...) list(best_k = selected)
  if (strategy == "learners") {
    sets <- list("1", colnames(given$W)[1], colnames(given$W))
    arrays <- sapply(sets, function(terms) fitted(glm(reformulate(terms, "A"), binomial, data)))
    found <- do.call(copy$ctmleGeneral, c(given, list(gn_candidates = arrays, detailed = TRUE)))
    return(list(ate = c(estimate = found$est, std_error = sqrt(found$varDstar / nrow(data)))))
  }
  # glmnet solves each penalty exactly, once for each set of rows. Left alone, it would interpolate its own grid.
  solved <- new.env()
  copy$glmnet <- function(x, y, family, lambda = lambdas) {
    if (!length(lambda)) stop(errorCondition("no smaller penalty", class = "last"))
    key <- paste(sum(x), length(lambda))
    if (is.null(solved[[key]])) solved[[key]] <- glmnet::glmnet(x, y, family, lambda = lambda, thresh = 1e-16)
    solved[[key]]
  }
  build <- copy$stage2_glmnet
  copy$stage2_glmnet <- function(...) copy$built <- build(...)
  found <- tryCatch(
    do.call(copy$ctmleGlmnet, c(given, list(lambdas = lambdas))),
    last = function(...) {  # ctmleGlmnet has no branch for a selected last penalty, so report that candidate
      path <- copy$built$results.all
      list(est = tail(path$est, 1), var.psi = tail(path$varDstar, 1) / nrow(data))
    }
  )
  list(ate = c(estimate = found$est, std_error = sqrt(found$var.psi)))
}
