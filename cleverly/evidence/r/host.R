# Evaluates to the request handler of host.py, which takes and returns plain lists and never raises an error.
local({
  adapters <- new.env()

  decode_value <- function(x) {
    values <- x$values
    values[is.nan(values)] <- NA
    if (!is.null(x$shape)) dim(values) <- x$shape
    switch(x$type,
      null = NULL,
      list = stats::setNames(lapply(x$items, decode_value), x$names),
      frame = list2DF(stats::setNames(lapply(x$items, decode_value), x$names)),
      character = x$levels,
      factor = structure(as.integer(values), levels = x$levels, class = "factor"),
      `storage.mode<-`(values, x$type)
    )
  }

  # `result` is a data frame with one row for each estimand, or a list of named vectors, named by estimand.
  to_records <- function(result) {
    if (is.data.frame(result)) {
      estimands <- if ("estimand" %in% names(result)) as.character(result[["estimand"]]) else rownames(result)
      columns <- as.list(result)[names(result) != "estimand"]
      result <- stats::setNames(lapply(seq_along(estimands), function(i) lapply(columns, `[`, i)), estimands)
    }
    if (is.null(names(result))) stop("the result must be a data frame or a list named by estimand")
    lapply(result, function(record) {
      if (is.null(names(record))) names(record) <- c("estimate", "std_error")[seq_along(record)]
      lapply(record, function(value) {
        if (length(value) != 1) stop("each field of an estimand must be a single value")
        if (is.character(value) || is.factor(value)) enc2utf8(as.character(value)) else as.double(value)
      })
    })
  }

  load_function <- function(request) {
    for (package in names(request$packages)) {
      required <- request$packages[[package]]
      installed <- tryCatch(utils::packageVersion(package), error = function(error) NULL)
      if (is.null(installed) || installed != required) {
        status <- if (is.null(installed)) "lacks it" else paste("has", installed)
        reason <- sprintf("the adapter requires the R package %s %s, and this R %s", package, required, status)
        return(list(unavailable = reason))
      }
      loadNamespace(package)
    }
    scope <- new.env(parent = globalenv())
    eval(parse(text = request$source, keep.source = FALSE), scope)
    adapters[[request$key]] <- get(request$name, scope, mode = "function", inherits = FALSE)
    list(version = paste(R.version$major, R.version$minor, sep = "."))
  }

  call_function <- function(request) {
    set.seed(as.integer(request$seed), "Mersenne-Twister", "Inversion", "Rejection")
    # Arguments are passed as symbols, so that match.call() and error messages do not deparse the data.
    arguments <- decode_value(request$arguments)
    symbols <- sprintf("argument%d", seq_along(arguments))
    scope <- list2env(c(stats::setNames(arguments, symbols), adapter = adapters[[request$key]]))
    call_arguments <- stats::setNames(lapply(symbols, as.name), names(arguments))
    list(records = to_records(eval(as.call(c(quote(adapter), call_arguments)), scope)))
  }

  function(request) {
    trace <- character()
    tryCatch(
      withCallingHandlers(
        if (request$action == "load") load_function(request) else call_function(request),
        warning = function(warning) invokeRestart("muffleWarning"),
        packageStartupMessage = function(message) invokeRestart("muffleMessage"),
        error = function(error) trace <<- vapply(sys.calls(), function(frame) deparse(frame, nlines = 1), "")
      ),
      error = function(error) {
        start <- max(0, which(startsWith(trace, "adapter(")))
        list(error = enc2utf8(conditionMessage(error)), trace = paste(trace[seq_along(trace) >= start], collapse = "\n"))
      }
    )
  }
})
