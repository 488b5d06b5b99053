-- One exchange between a replica and one OPCO's lane: it reports how calls ended, adds jobs, and
-- takes what the shared rate and concurrency limits allow. Times are Redis's own, in milliseconds.
--
-- Keys, after the lane's prefix:
--   q:<queue>   ready job ids by age; a queue is a priority digit and a tenant id
--   turns       queues that may hold jobs, by priority and then by whose turn it is
--   delayed     <queue><job id><age>, by the time it is due
--   parked      the same, for jobs that failed while the lane was down, by time of failure
--   slots       for each replica: calls in flight, side turns wanted, time of the report
--   state       the token bucket, the slow-down after a 429, and the outage
--   suspects    jobs in the present run of failed calls
--   refused     tenants whose calls were refused with a fresh token
--   cleared     set when a pause for credentials ended with a call that the OPCO took
--   calls:<minute>

local lane, me = KEYS[1], ARGV[1]
local limit, full_rate, lease = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local in_flight, side_wanted, jobs_wanted = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local unspent = tonumber(ARGV[8])
local call, floor, min, max = redis.call, math.floor, math.min, math.max
local turns, delayed, parked, slots = lane .. 'turns', lane .. 'delayed', lane .. 'parked', lane .. 'slots'

local UP, OUTAGE, CREDENTIALS = 0, 1, 2
local TURNS_PER_PRIORITY = 1e13
local RECOVERY_MS = 30000 -- from a standstill back to the full rate
local LONGEST_PROBE_GAP = 5000

local clock = call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

-- One packed value, since every exchange reads and writes it all.
local LAYOUT = 'ddddddddd'
local tokens, refilled_at, share, slowed_at, turn, streak, down, probe_at, owed = 1, now, 1, 0, 0, 0, UP, 0, 0
local packed = call('GET', lane .. 'state')
if packed then
  tokens, refilled_at, share, slowed_at, turn, streak, down, probe_at, owed = struct.unpack(LAYOUT, packed)
end

local elapsed = max(0, now - refilled_at)
share = min(1, share + elapsed / RECOVERY_MS)
-- The bucket holds one call and 20 ms' worth, so that no second sees a burst.
tokens = min(1 + full_rate * share / 50, tokens + unspent + elapsed * full_rate * share / 1000)

local function recover()
  if down ~= UP then
    call('ZUNIONSTORE', delayed, 2, delayed, parked, 'WEIGHTS', 1, 0)
  end
  call('DEL', parked, lane .. 'suspects', lane .. 'refused')
  streak, down = 0, UP
end

local function fail(as)
  streak = streak + 1
  down = as or down
  if as == CREDENTIALS then
    call('DEL', lane .. 'cleared')
  end
  probe_at = now + min(LONGEST_PROBE_GAP, 250 * streak)
end

local function count_distinct(set, member)
  call('SADD', lane .. set, member)
  call('PEXPIRE', lane .. set, 600000)
  return call('SCARD', lane .. set)
end

-- Signals, in the order that they happened: a letter, then an id.
local at = 10
for i = at, at + ARGV[9] - 1 do
  local signal, id = string.sub(ARGV[i], 1, 1), string.sub(ARGV[i], 2)
  if signal == 'A' and streak > 0 then
    if down == CREDENTIALS then
      call('SET', lane .. 'cleared', 1)
    end
    recover()
  elseif signal == 'U' then
    recover()
  elseif signal == 'F' then
    fail((down ~= UP or (count_distinct('suspects', id) >= 3 and streak >= 4)) and OUTAGE)
  elseif signal == 'R' then
    if down == OUTAGE then
      recover()
    end
    fail(count_distinct('refused', id) >= 2 and CREDENTIALS)
  elseif signal == 'O' then
    fail(OUTAGE)
  elseif signal == 'C' then
    fail(CREDENTIALS)
  elseif signal == 'T' and now - slowed_at > 1000 then
    -- Calls that were already out all bring a 429, and count as one.
    share, slowed_at, tokens = max(share / 2, 0.02), now, 0
  end
  at = i + 1
end

local arrivals = {}
local function next_turn(list, queue)
  turn = turn + 1
  list[#list + 1] = string.format('%d', string.sub(queue, 1, 1) * TURNS_PER_PRIORITY + turn)
  list[#list + 1] = queue
end

local function make_ready(entry)
  local queue = string.sub(entry, 1, 33)
  call('ZADD', lane .. 'q:' .. queue, 'NX', string.sub(entry, 50), string.sub(entry, 34, 49))
  next_turn(arrivals, queue)
end

-- Jobs that wait: how, and an entry. 'P' parks, 'S' restores a job unless it is parked, a number delays.
local waits = tonumber(ARGV[at])
for i = at + 1, at + 2 * waits, 2 do
  local how, entry = ARGV[i], ARGV[i + 1]
  if how == 'P' and down ~= UP then
    call('ZADD', parked, now, entry)
  elseif how == 'P' or how == 'S' then
    if down == UP or not call('ZSCORE', parked, entry) then
      make_ready(entry)
    end
  else
    call('ZADD', delayed, now + how, entry)
  end
end
at = at + 2 * waits + 1

-- Ready jobs: a queue, a count, then an age and an id for each.
while at <= #ARGV do
  local last = at + 1 + 2 * ARGV[at + 1]
  call('ZADD', lane .. 'q:' .. ARGV[at], 'NX', unpack(ARGV, at + 2, last))
  next_turn(arrivals, ARGV[at])
  at = last + 1
end

local wait = 1000
local next_due = call('ZRANGE', delayed, 0, 0, 'WITHSCORES')[2]
if next_due and tonumber(next_due) <= now then
  local due = call('ZRANGEBYSCORE', delayed, '-inf', now, 'LIMIT', 0, 1000)
  for _, entry in ipairs(due) do
    make_ready(entry)
  end
  if #due > 0 then
    call('ZREMRANGEBYRANK', delayed, 0, #due - 1)
  end
  next_due = call('ZRANGE', delayed, 0, 0, 'WITHSCORES')[2]
end
if next_due then
  wait = min(wait, next_due - now)
end
if #arrivals > 0 then
  call('ZADD', turns, 'NX', unpack(arrivals))
end

-- Each replica reports its whole count, so the sum heals by itself after a flush or a crash.
local busy, promised = in_flight, 0
local reports = call('HGETALL', slots)
for i = 1, #reports, 2 do
  if reports[i] ~= me then
    local held, wanted, reported_at = struct.unpack('ddd', reports[i + 1])
    if now - reported_at > max(lease, 2000) then
      call('HDEL', slots, reports[i])
    else
      busy = busy + held
      promised = promised + (now - reported_at < 1000 and wanted or 0)
    end
  end
end

-- Side turns serve work that has already started, so they come first, on any replica. But each one that
-- passes a waiting job owes the jobs a turn, or one tenant's long listing would stop the lane.
local room = max(0, min(limit - busy, floor(tokens)))
local repaid = (down == UP or (busy == 0 and now >= probe_at)) and min(owed, jobs_wanted, room) or 0
local side = min(side_wanted, room - repaid)
room = min(jobs_wanted, max(repaid, room - side - promised))
if down ~= UP then
  room = (busy + side == 0 and now >= probe_at) and min(room, 1) or 0
end

local ids = {}
local is_drained = false
while #ids < room do
  local queues = call('ZRANGE', turns, 0, room - #ids - 1)
  if #queues == 0 then
    is_drained = true
    break
  end
  local peers = 1
  while queues[peers + 1] and string.byte(queues[peers + 1]) == string.byte(queues[1]) do
    peers = peers + 1
  end
  local quota, emptied, served = floor((room - #ids) / peers), {}, {}
  for i = 1, peers do
    local popped = call('ZPOPMIN', lane .. 'q:' .. queues[i], quota)
    for j = 1, #popped, 2 do
      ids[#ids + 1] = popped[j]
    end
    if #popped < 2 * quota then
      emptied[#emptied + 1] = queues[i]
    else
      next_turn(served, queues[i])
    end
  end
  if #emptied > 0 then
    call('ZREM', turns, unpack(emptied))
  end
  if #served > 0 then
    call('ZADD', turns, unpack(served))
  end
end
-- Jobs that have already failed probe last, so that a few bad ones cannot keep the lane down.
if down ~= UP and #ids < room then
  local entry = call('ZPOPMIN', parked)[1]
  ids[1] = entry and string.sub(entry, 34, 49)
end

local taken = side + #ids
local has_more = not is_drained and call('EXISTS', turns, parked) > 0
tokens = tokens - taken
owed = has_more and max(0, min(limit, owed + side - #ids)) or 0
if has_more and down ~= UP and probe_at > now then
  wait = min(wait, probe_at - now)
end
if side < side_wanted or (has_more and jobs_wanted > #ids and (down == UP or probe_at <= now)) then
  -- Either a permit is due, or another replica holds the slots and may give one up at any time.
  wait = min(wait, tokens < 1 and (1 - tokens) * 1000 / (full_rate * share) or 20)
end

if in_flight + taken + side_wanted > 0 then
  call('HSET', slots, me, struct.pack('ddd', in_flight + taken, side_wanted - side, now))
else
  call('HDEL', slots, me)
end
local minute = floor(now / 60000)
if taken ~= unspent and call('INCRBY', lane .. 'calls:' .. minute, taken - unspent) == taken - unspent then
  call('EXPIRE', lane .. 'calls:' .. minute, 3720)
end
call('SET', lane .. 'state', struct.pack(LAYOUT, tokens, now, share, slowed_at, turn, streak, down, probe_at, owed))

return { side, table.concat(ids), math.ceil(max(0, wait)), down, has_more and 1 or 0, floor(share * 1000), minute }
