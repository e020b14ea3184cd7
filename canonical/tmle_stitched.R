# The R package tmle on supplied predictions, for any number of arms with missing outcomes.
#
# `arm` is each row's arm as 1, 2, ... and `outcome`, `treatment` and `response` have a column for each arm.
# tmle() scales a continuous outcome by the range of every Y that is not NA. To make that range `bounds`,
# two rows that did not respond are given its ends. They enter neither the fluctuation nor the curves.

planted <- function(y, responded, bounds, rows = 1:2) {
  replace(ifelse(responded, y, NA), which(!responded)[rows], bounds)
}

target <- function(y, a, responded, outcome, treatment, response, bounds, gbound, rows = 1:2) {
  binary <- all(y %in% c(0, 1, NA))
  tmle::tmle(
    if (binary || is.null(rows)) ifelse(responded, y, NA) else planted(y, responded, bounds, rows),
    a, data.frame(W = seq_along(y)), Delta = as.numeric(responded),
    Q = outcome, g1W = treatment, pDelta1 = response, family = if (binary) "binomial" else "gaussian",
    Qbounds = bounds, gbound = gbound, prescreenW.g = FALSE, evalATT = FALSE
  )$estimates
}

# The mean and influence curve of each arm. Two arms take tmle()'s own path. More arms take its
# population-mean path once each, where "responded" means observed in that arm.
means <- function(y, arm, outcome, treatment, response, bounds, gbound, ...) {
  if (ncol(outcome) == 2) {
    found <- target(y, arm - 1, !is.na(y), outcome, treatment[, 2], response, bounds, gbound, ...)
    return(list(psi = c(found$EY0$psi, found$EY1$psi), curves = cbind(found$IC$IC.EY0, found$IC$IC.EY1), native = found))
  }
  ones <- rep(1, length(y))
  each <- lapply(seq_len(ncol(outcome)), function(k) {
    observed <- treatment[, k] * response[, k]
    target(y, ones, !is.na(y) & arm == k, outcome[, c(k, k)], ones, cbind(observed, observed), bounds, gbound, ...)
  })
  list(psi = sapply(each, function(found) found$EY1$psi), curves = sapply(each, function(found) found$IC$IC.EY1))
}

fit <- function(y, arm, outcome, treatment, response, bounds, gbound, labels) {
  found <- means(y, arm, outcome, treatment, response, bounds, gbound)
  start <- colMeans(outcome)
  if (!is.null(own <- found$native)) {
    row <- function(part, variance, initial) c(estimate = part$psi, std_error = sqrt(variance), initial_estimate = initial)
    rows <- list(ey0 = row(own$EY0, own$EY0$var.psi, start[1]), ey1 = row(own$EY1, own$EY1$var.psi, start[2]),
                 ate = row(own$ATE, own$ATE$var.psi, diff(start)))
    if (!is.null(own$RR)) {
      rows$rr <- row(own$RR, own$RR$var.log.psi, exp(diff(log(start))))
      rows$or <- row(own$OR, own$OR$var.log.psi, exp(diff(qlogis(start))))
    }
    return(rows)
  }
  # Each estimand is back(sum(signs * link(psi))), with the last arm as the reference.
  contrast <- function(signs, link = identity, slope = function(p) 1, back = identity) {
    curve <- found$curves %*% (signs * slope(found$psi))
    c(estimate = back(sum(signs * link(found$psi))), std_error = sd(curve) / sqrt(length(y)),
      initial_estimate = back(sum(signs * link(start))))
  }
  unit <- diag(length(labels))
  last <- length(labels)
  rows <- setNames(lapply(seq_len(last), function(k) contrast(unit[k, ])), sprintf("ey[%s]", labels))
  for (k in seq_len(last - 1)) {
    name <- function(family) sprintf("%s[%s vs %s]", family, labels[k], labels[last])
    signs <- unit[k, ] - unit[last, ]
    rows[[name("ate")]] <- contrast(signs)
    if (all(y %in% c(0, 1, NA))) {
      rows[[name("rr")]] <- contrast(signs, log, function(p) 1 / p, exp)
      rows[[name("or")]] <- contrast(signs, qlogis, function(p) 1 / (p * (1 - p)), exp)
    }
  }
  rows
}

# Checks that planting sets the scale and does nothing else.
probe <- function(y, arm, outcome, treatment, response, bounds, gbound, labels) {
  refit <- function(...) means(y, arm, outcome, treatment, response, bounds, gbound, ...)
  gap <- function(a, b) max(abs(a$psi - b$psi), abs(a$curves - b$curves))
  scale <- function(y) tmle:::.initStage1(y, arm, NULL, NULL, as.numeric(!is.na(y)), bounds, 0.9995, TRUE, "gaussian")$ab
  found <- refit()

  # The same fluctuation written out on the scale of `bounds`, with no planted row.
  unit <- function(value) (value - bounds[1]) / diff(bounds)
  clever <- 1 / pmax(treatment * response, gbound)
  offset <- qlogis(pmin(pmax(unit(outcome), 0.0005), 0.9995))
  seen <- outer(arm, seq_along(labels), "==") & !is.na(y)
  epsilon <- function(arms) {
    rows <- rowSums(seen[, arms, drop = FALSE]) > 0
    design <- (seen * clever)[rows, arms, drop = FALSE]
    glm.fit(design, unit(y[rows]), offset = rowSums(seen * offset)[rows], family = quasibinomial(), intercept = FALSE)$coefficients
  }
  steps <- if (length(labels) == 2) epsilon(1:2) else sapply(seq_along(labels), epsilon)
  targeted <- bounds[1] + diff(bounds) * plogis(offset + sweep(clever, 2, steps, "*"))
  psi <- colMeans(targeted)
  curves <- ifelse(seen, clever * (y - targeted), 0) + sweep(targeted, 2, psi)

  checks <- c(
    planted_scale_error = max(abs(scale(planted(y, !is.na(y), bounds)) - bounds)),
    scale_right_unplanted = as.numeric(all(scale(y) == bounds)),
    change_when_rows_move = gap(found, refit(rows = 3:4)),
    gap_to_rebuild = gap(found, list(psi = psi, curves = curves))
  )
  names <- if (length(labels) == 2) c("ey0", "ey1") else sprintf("ey[%s]", labels)
  setNames(lapply(found$psi, function(psi) c(estimate = psi, checks)), names)
}
