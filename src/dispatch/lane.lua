-- One exchange between a replica and one OPCO's lane: it reports how calls ended, adds jobs, and
-- takes what the shared rate and concurrency limits allow. Times are Redis's own, in milliseconds.
--
-- Keys, after the lane's prefix:
--   q:<queue>   ready job ids by creation time; a queue is a priority digit and a tenant id
--   turns       queues that may hold jobs, by priority and then in round-robin order
--   delayed     <queue><job id><creation time>, by the time it is due
--   parked      the same, for jobs that failed while the lane was paused, by time of failure
--   slots       for each replica: calls in flight, extra slots wanted, time of the report
--   state       the token bucket, the slow-down after a 429, and the pause
--   suspects    jobs in the present run of failed calls
--   refused     tenants whose calls were refused with a fresh token
--   cleared     set when a pause for credentials ended with a call that the OPCO took
--   calls:<minute>   the number of calls made in that minute

local lane, me = KEYS[1], ARGV[1]
local limit, full_rate, lease = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local in_flight, extra_wanted, jobs_wanted = tonumber(ARGV[5]), tonumber(ARGV[6]), tonumber(ARGV[7])
local unspent = tonumber(ARGV[8])
local call, floor, min, max = redis.call, math.floor, math.min, math.max
local rotation, delayed, parked, slots = lane .. 'turns', lane .. 'delayed', lane .. 'parked', lane .. 'slots'

local UP, OUTAGE, CREDENTIALS = 0, 1, 2
local PRIORITY_STRIDE = 1e13
local RECOVERY_MS = 30000 -- from a standstill back to the full rate
local LONGEST_PROBE_GAP = 5000

local clock = call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

-- One packed value, since every exchange reads and writes it all.
local LAYOUT = 'ddddddddd'
local tokens, refilled_at, share, slowed_at, sequence, streak, down, probe_at, owed = 1, now, 1, 0, 0, 0, UP, 0, 0
local packed = call('GET', lane .. 'state')
if packed then
  tokens, refilled_at, share, slowed_at, sequence, streak, down, probe_at, owed = struct.unpack(LAYOUT, packed)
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

-- Signals, in the order that they happened: a letter (see `Signal::encode`), then an id.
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
    -- The calls in flight all get their 429 together, so one second's worth counts as one.
    share, slowed_at, tokens = max(share / 2, 0.02), now, 0
  end
  at = i + 1
end

local arrivals = {}
local function add_to_rotation(list, queue)
  sequence = sequence + 1
  list[#list + 1] = string.format('%d', string.sub(queue, 1, 1) * PRIORITY_STRIDE + sequence)
  list[#list + 1] = queue
end

local function make_ready(entry)
  local queue = string.sub(entry, 1, 33)
  call('ZADD', lane .. 'q:' .. queue, 'NX', string.sub(entry, 50), string.sub(entry, 34, 49))
  add_to_rotation(arrivals, queue)
end

-- Tickets that may have to wait: a mode, then an entry. 'P' parks the job, 'S' makes it ready unless it is
-- parked, and a number delays it by that many milliseconds.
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

-- Ready jobs: a queue, a count, then a creation time and an id for each.
while at <= #ARGV do
  local last = at + 1 + 2 * ARGV[at + 1]
  call('ZADD', lane .. 'q:' .. ARGV[at], 'NX', unpack(ARGV, at + 2, last))
  add_to_rotation(arrivals, ARGV[at])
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
  call('ZADD', rotation, 'NX', unpack(arrivals))
end

-- Each replica reports all its calls in flight, not a difference, so the sum is right again after a flush
-- or a crash.
local busy, promised = in_flight, 0
local reports = call('HGETALL', slots)
for i = 1, #reports, 2 do
  if reports[i] ~= me then
    local theirs, wanted, reported_at = struct.unpack('ddd', reports[i + 1])
    if now - reported_at > max(lease, 2000) then
      call('HDEL', slots, reports[i])
    else
      busy = busy + theirs
      promised = promised + (now - reported_at < 1000 and wanted or 0)
    end
  end
end

-- Extra slots serve work that has already started, so they come before jobs, on any replica. But each one
-- granted ahead of a waiting job adds to `owed`, the slots that jobs get first next time. Otherwise one
-- tenant's long listing would stop the lane.
local capacity = max(0, min(limit - busy, floor(tokens)))
local repaid = (down == UP or (busy == 0 and now >= probe_at)) and min(owed, jobs_wanted, capacity) or 0
local extra = min(extra_wanted, capacity - repaid)
capacity = min(jobs_wanted, max(repaid, capacity - extra - promised))
if down ~= UP then
  capacity = (busy + extra == 0 and now >= probe_at) and min(capacity, 1) or 0
end

-- Takes jobs from the highest priority that has any. Its tenants take turns, in equal shares.
local ids = {}
local is_drained = false
while #ids < capacity do
  local queues = call('ZRANGE', rotation, 0, capacity - #ids - 1)
  if #queues == 0 then
    is_drained = true
    break
  end
  local peers = 1
  while queues[peers + 1] and string.byte(queues[peers + 1]) == string.byte(queues[1]) do
    peers = peers + 1
  end
  local quota, emptied, served = floor((capacity - #ids) / peers), {}, {}
  for i = 1, peers do
    local popped = call('ZPOPMIN', lane .. 'q:' .. queues[i], quota)
    for j = 1, #popped, 2 do
      ids[#ids + 1] = popped[j]
    end
    if #popped < 2 * quota then
      emptied[#emptied + 1] = queues[i]
    else
      add_to_rotation(served, queues[i])
    end
  end
  if #emptied > 0 then
    call('ZREM', rotation, unpack(emptied))
  end
  if #served > 0 then
    call('ZADD', rotation, unpack(served))
  end
end
-- A paused lane probes with parked jobs last, so that a few bad jobs cannot keep it paused.
if down ~= UP and #ids < capacity then
  local entry = call('ZPOPMIN', parked)[1]
  ids[1] = entry and string.sub(entry, 34, 49)
end

local taken = extra + #ids
local has_more = not is_drained and call('EXISTS', rotation, parked) > 0
tokens = tokens - taken
owed = has_more and max(0, min(limit, owed + extra - #ids)) or 0
if has_more and down ~= UP and probe_at > now then
  wait = min(wait, probe_at - now)
end
if extra < extra_wanted or (has_more and jobs_wanted > #ids and (down == UP or probe_at <= now)) then
  -- Wait for the next rate permit. If there is one, the slots are taken and may be freed at any time.
  wait = min(wait, tokens < 1 and (1 - tokens) * 1000 / (full_rate * share) or 20)
end

if in_flight + taken + extra_wanted > 0 then
  call('HSET', slots, me, struct.pack('ddd', in_flight + taken, extra_wanted - extra, now))
else
  call('HDEL', slots, me)
end
local minute = floor(now / 60000)
if taken ~= unspent and call('INCRBY', lane .. 'calls:' .. minute, taken - unspent) == taken - unspent then
  call('EXPIRE', lane .. 'calls:' .. minute, 3720)
end
call('SET', lane .. 'state', struct.pack(LAYOUT, tokens, now, share, slowed_at, sequence, streak, down, probe_at, owed))

return { extra, table.concat(ids), math.ceil(max(0, wait)), down, has_more and 1 or 0, floor(share * 1000), minute }
