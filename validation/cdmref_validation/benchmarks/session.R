# Runs each script whose path arrives on standard input, and answers with its time and value.
.requests <- file("stdin", "r")
while (length(.path <- readLines(.requests, 1))) local({
  code <- parse(.path)
  answer <- tryCatch({
    began <- Sys.time()
    value <- suppressWarnings(eval(code, globalenv()))
    seconds <- as.numeric(Sys.time() - began, units = "secs")
    sprintf("%.9f %.17g", seconds, as.numeric(value)[1])
  }, error = function(problem) paste("error", gsub("\n", " ", conditionMessage(problem))))
  cat("\nanswer ", answer, "\n", sep = "")
  flush(stdout())
})
