-- For wrk, with one thread. The file has two lines a call: a request's body, then the answer that is right for it.
local requests, answers, position, worker = {}, {}, 0, nil
right, wrong, example = 0, 0, ""

function setup(thread)
  worker = thread
end

function init(args)
  local lines = io.lines(args[1])
  for body in lines do
    requests[#requests + 1] = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, body)
    answers[lines() .. "\n"] = true
  end
end

function request()
  position = position % #requests + 1
  return requests[position]
end

-- An answer names its call, so one that is in the set is the right one for that call.
function response(status, _, body)
  if status == 200 and answers[body] then
    right = right + 1
  else
    wrong, example = wrong + 1, body or ""
  end
end

function done(summary)
  local errors = summary.errors
  local failed = worker:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  print(string.format("result %d %d %d %s", summary.duration, worker:get("right"), failed, worker:get("example")))
end
