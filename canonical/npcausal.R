# An adapter for npcausal's ipsi, with linear regressions and logistic mechanisms on the whole past.
# The columns are in time order: L1, A1, L2, ..., Y.

# npcausal takes no fold labels. So the rows are put in the order in which its own draw gives them ours.
in_drawn_order <- function(data, folds) {
  set.seed(1)
  drawn <- sample(rep(1:2, length.out = nrow(data)))
  set.seed(1)
  data[order(folds)[rank(drawn, ties.method = "first")], ]
}

fit <- function(data, folds, deltas, labels) {
  suppressMessages(library(SuperLearner))
  data <- in_drawn_order(data, folds)
  past <- as.matrix(data[names(data) != "Y"])
  nodes <- grep("^A", colnames(past))
  time <- rep(seq_along(nodes), nrow(data))
  id <- rep(seq_len(nrow(data)), each = length(nodes))
  # One row for each unit and node, with zeros for what is not yet measured.
  history <- (past[id, ] * outer(nodes[time], seq_len(ncol(past)), ">"))[, -ncol(past)]
  # It pools the mechanism over time, so each node gets terms of its own.
  by_node <- do.call(cbind, lapply(seq_along(nodes), function(t) cbind(1, history[, seq_len(nodes[t] - 1)]) * (time == t)))
  capture.output(found <- npcausal::ipsi(
    data$Y, past[cbind(id, nodes[time])], unname(by_node[, -1]), history, time, id, unlist(deltas),
    nsplits = 2, progress_bar = FALSE, fit = "sl", sl.lib = "SL.glm"
  )$res)
  data.frame(
    estimand = sprintf("ey_regimen[%s]", unlist(labels)), estimate = found$est, std_error = found$se / sqrt(nrow(data))
  )
}
