# An adapter for the R package ltmle. The columns are in time order: L1, A1, C1, any Y1, L2, ...
#
# With stratify = TRUE ltmle would also fit the mechanism on the followers alone. So the adapter fits the
# pooled main-terms GLMs itself, or reads the known p and r columns, and passes them as a numeric gform.

mechanism <- function(panel, data, weights) {
  sapply(grep("^[AC]", names(panel), value = TRUE), function(node) {
    known <- data[[chartr("AC", "pr", node)]]
    if (!is.null(known)) return(known)
    rows <- !is.na(panel[[node]])
    past <- head(names(panel), match(node, names(panel)) - 1)
    design <- cbind(1, as.matrix(panel[rows, grep("^C", past, invert = TRUE, value = TRUE), drop = FALSE]))
    fitted <- glm.fit(design, panel[[node]][rows], weights[rows], family = quasibinomial(), control = list(epsilon = 1e-12))
    replace(rep(NA, nrow(panel)), rows, fitted$fitted.values)
  })
}

arms <- function(regimen, panel) {
  covariates <- as.matrix(panel[grep("^L", names(panel))])
  covariates[is.na(covariates)] <- 0
  switch(regimen, never = 0 * covariates, always = 0 * covariates + 1, rule = covariates)
}

# `regimen` against "never", with the outcome in the column `last`.
contrast <- function(data, regimen, last, survival) {
  panel <- data[seq_len(match(last, names(data)))]
  panel <- panel[grep("^[LACY]", names(panel))]
  weights <- if (is.null(data[["weight"]])) rep(1, nrow(data)) else data$weight
  gform <- mechanism(panel, data, weights)
  named <- function(letter) grep(paste0("^", letter), names(panel), value = TRUE)
  abar <- list(arms(regimen, panel), arms("never", panel))
  panel[named("C")] <- lapply(panel[named("C")], function(stays) ltmle::BinaryToCensoring(is.uncensored = stays))
  outcomes <- if (survival) named("Y") else last
  between <- setdiff(c(named("L"), named("Y")), c("L1", outcomes))
  found <- suppressMessages(ltmle::ltmle(
    panel, Anodes = named("A"), Cnodes = named("C"), Lnodes = intersect(names(panel), between), Ynodes = outcomes,
    survivalOutcome = survival, abar = abar, gform = array(gform, c(dim(gform), 2)), stratify = TRUE,
    observation.weights = weights, id = data[["cluster"]], variance.method = "ic", estimate.time = FALSE
  ))
  lapply(summary(found)$effect.measures[c("treatment", "control", "ATE")], function(part) {
    c(estimate = unname(part$estimate), std_error = unname(part$std.dev), ci_lower = part$CI[[1]], ci_upper = part$CI[[2]])
  })
}

fit <- function(data, regimens = "always", horizons = NULL, survival = FALSE) {
  rows <- list()
  for (last in paste0("Y", unlist(horizons))) for (regimen in unlist(regimens)) {
    end <- sub("^Y(.+)", " @ t=\\1", sub("^Y$", "", last))
    family <- c(rep(if (survival) "risk" else "ey", 2), "ate")
    names <- sprintf("%s_regimen[%s%s]", family, c(regimen, "never", paste(regimen, "vs never")), end)
    rows[names] <- contrast(data, regimen, last, survival)
  }
  rows
}
