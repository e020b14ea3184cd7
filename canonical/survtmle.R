# An adapter for the R package survtmle, by its hazard method, with a separate GLM at each visit.

# A formula with its own intercept and slopes at each of `visits`.
by_visit <- function(visits, slopes) {
  terms <- outer(sprintf("I(1 * (t == %d))", visits), c("", sprintf(":%s", slopes)), paste0)
  paste(c("-1", terms), collapse = " + ")
}

# Y1, Y2, ... hold the event and D1, D2, ... a competing one. The estimates are those of the last visit.
# The default `tol` often skips targeting. With two causes `var` is mislabelled, so `ic` is read by name.
fit <- function(data, hazards = "glm", tol = 1e-5, sweeps = 10) {
  events <- data[grep("^Y", names(data))]
  last <- ncol(events)
  competing <- "D1" %in% names(data)
  others <- if (competing) data[grep("^D", names(data))] else 0 * events
  cause <- (events[[last]] %in% 1) + 2 * (others[[last]] %in% 1)
  time <- rowSums(events + others == 0, na.rm = TRUE) + (cause > 0)
  W <- data[grep("^W", names(data))]
  fitted <- survtmle::survtmle(
    time, cause, data$A, W,
    t0 = last, method = "hazard", glm.trt = paste(names(W), collapse = " + "),
    glm.ftime = by_visit(seq_len(last), if (hazards == "glm") c("trt", names(W))),
    glm.ctime = by_visit(seq_len(last - 1), c("trt", names(W))),
    ftypeOfInterest = seq_len(1 + competing), trtOfInterest = 0:1,
    tol = tol, maxIter = sweeps, returnModels = FALSE
  )
  rows <- list()
  for (j in seq_len(1 + competing)) {
    end <- sprintf("%s @ t=%d]", if (competing) c(", relapse", ", death")[j] else "", last)
    for (signs in list(c(1, 0), c(0, 1), c(-1, 1))) {
      plan <- c("never", "always", "always vs never")[sum(abs(signs) * 1:2)]
      family <- if (min(signs) < 0) "ate" else if (competing) "cif" else "risk"
      curve <- as.matrix(fitted$ic[sprintf("D.j%d.z%d", j, 0:1)]) %*% signs
      rows[[paste0(family, "_regimen[", plan, end)]] <- c(
        estimate = sum(signs * fitted$est[paste(0:1, j), 1]), std_error = sqrt(sum(curve^2)) / nrow(data)
      )
    }
  }
  rows
}
