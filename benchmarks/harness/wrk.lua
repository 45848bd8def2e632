-- POSTs the file named after `--`, and ends with one line of JSON.

function init(args)
  wrk.method = "POST"
  wrk.body = assert(io.open(args[1], "rb")):read("*a")
end

function done(summary)
  local errors = summary.errors
  print(string.format(
    '{"responses": %d, "seconds": %f, "errors": %d}',
    summary.requests,
    summary.duration / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
