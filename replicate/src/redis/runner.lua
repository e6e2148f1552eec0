-- Runs a client's script, or a command that needs the log's time, so that it does the same on every
-- replica. A script gets a `redis` of its own, which holds each command to the rules of commands.rs,
-- expiry.rs and watch.rs. script.rs puts CLASSES before this text.

local now, database, stepped_source = ARGV[1] + 0, ARGV[2], ARGV[3]
local delay, own = ARGV[#ARGV - 1] + 0, ARGV[#ARGV]
local MAX_STEPS, STEPS_PER_COMMAND = 10000000, 20

local function failure(text)
  return { err = text }
end

local function is_failure(reply)
  return type(reply) == 'table' and reply.err
end

local function integer(number)
  return string.format('%.0f', number)
end

local function in_own_database(...)
  redis.call('SELECT', own)
  local reply = redis.call(...)
  redis.call('SELECT', database)
  return reply
end

-- Lua's own comparison follows the replica's locale.
local function is_before(a, b)
  for place = 1, math.min(#a, #b) do
    local difference = a:byte(place) - b:byte(place)
    if difference ~= 0 then return difference < 0 end
  end
  return #a < #b
end

-- Sorts pairs by their names, and returns the names, the values or both.
local function sorted_pairs(list, has_names, has_values)
  local names, values, sorted = {}, {}, {}
  for place = 1, #list, 2 do
    names[#names + 1] = list[place]
    values[list[place]] = list[place + 1]
  end
  table.sort(names, is_before)
  for _, name in ipairs(names) do
    if has_names then sorted[#sorted + 1] = name end
    if has_values then sorted[#sorted + 1] = values[name] end
  end
  return sorted
end

-- The unit and the origin of the times of a command or an option, such as `pexpireat` or `ex`.
local function scale(name)
  return name:sub(1, 1) == 'p' and 1 or 1000, (name:find('at$') or name:find('time$')) and 0 or now
end

-- The deadline that Redis is to keep, or nil for a time that Redis will refuse.
local function delayed(name, time, least)
  if not time or not (time == '0' or time:find('^%-?[1-9]%d*$')) or time + 0 < least then return end
  local unit, origin = scale(name)
  local at = math.min(time * unit + origin, 7 * delay)
  return at > now and integer(at + delay) or '1'
end

-- Returns whether the options set a deadline.
local function delay_options(words, place)
  local name, places = nil, {}
  while place < #words do
    local option = words[place]:lower()
    if option == 'ex' or option == 'px' or option == 'exat' or option == 'pxat' then
      if name and name ~= option then return false end
      name, places[#places + 1], place = option, place, place + 1
    elseif option:find('^if') then
      place = place + 1
    end
    place = place + 1
  end
  local at = name and delayed(name, words[places[#places] + 1], 1)
  if not at then return false end
  for _, found in ipairs(places) do words[found], words[found + 1] = 'PXAT', at end
  return true
end

-- Returns the key whose deadline may change.
local function delay_deadline(name, words)
  if name:find('^p?expirea?t?$') then
    local at = delayed(name, words[3], -math.huge)
    if at then words[1], words[3] = 'PEXPIREAT', at end
    return words[2]
  elseif name:find('^p?setex$') and #words == 4 then
    local at = delayed(name, words[3], 1)
    if at then words[1], words[3], words[4], words[5] = 'SET', words[4], 'PXAT', at end
    return words[2]
  elseif name == 'set' or name == 'getex' then
    return delay_options(words, name == 'set' and 4 or 3) and words[2]
  elseif name == 'rename' or name == 'renamenx' or name == 'copy' then
    return words[3]
  end
end

-- Makes trimming exact, since what `~` leaves depends on the replica's settings. Returns the place
-- after the options.
local function trim_exactly(words)
  local place = 3
  while words[place] do
    local option = words[place]:lower()
    if option == 'maxlen' or option == 'minid' then
      if words[place + 1] == '~' then words[place + 1] = '=' end
      place = place + (words[place + 1] == '=' and 3 or 2)
    elseif option == 'limit' then
      table.remove(words, place)
      table.remove(words, place)
    elseif option == 'nomkstream' then
      place = place + 1
    else
      break
    end
  end
  return place
end

-- An id for XADD, by the log's time.
local function next_id(key)
  local time, info = integer(now), redis.pcall('XINFO', 'STREAM', key)
  for place = 1, #info, 2 do
    local last = info[place] == 'last-generated-id' and info[place + 1]:match('^%d+')
    if last and last + 0 > now then time = last end
  end
  return time .. '-*'
end

local OPTIONS_FROM = { set = 4, getex = 3, copy = 4, sort = 3, sort_ro = 3, zrange = 5, zrangestore = 6 }
local REFUSED_OPTIONS = { by = true, alpha = true, bylex = true, db = true }

local function has_refused_option(name, words)
  for place = OPTIONS_FROM[name] or #words + 1, #words do
    if REFUSED_OPTIONS[words[place]:lower()] or words[place]:find('%z') then return true end
  end
  return name == 'move'
end

local function read(name, class, words)
  local is_hash = name == 'hkeys' or name == 'hvals' or name == 'hgetall'
  local is_deadline = name:find('^p?ttl$') or name:find('^p?expiretime$')
  if is_hash then words[1] = 'HGETALL' end
  if is_deadline then words[1] = 'PEXPIRETIME' end
  local reply = redis.pcall(unpack(words))
  if is_failure(reply) then return reply end
  if is_hash then return sorted_pairs(reply, name ~= 'hvals', name ~= 'hkeys') end
  if class == 'u' then table.sort(reply, is_before) end
  if is_deadline and reply > 0 then
    local unit, origin = scale(name)
    return math.floor((math.max(reply - delay - origin, 0) + math.floor(unit / 2)) / unit)
  end
  return reply
end

-- A script's scan gets everything in one page.
local function scan(name, words)
  words[name == 'scan' and 2 or 3] = '0'
  words[#words + 1] = 'COUNT'
  words[#words + 1] = '1000000000000'
  local reply = redis.pcall(unpack(words))
  if is_failure(reply) then return reply end
  for place = 2, name == 'zscan' and #reply[2] or 0, 2 do
    reply[2][place] = string.format('%.17g', reply[2][place] + 0)
  end
  if name == 'hscan' or name == 'zscan' then return { '0', sorted_pairs(reply[2], true, true) } end
  table.sort(reply[2], is_before)
  return reply
end

local has_watches = in_own_database('EXISTS', 'lebre:watched') == 1

local function write(name, class, words)
  if name == 'xadd' or name == 'xtrim' then
    local place = trim_exactly(words)
    if name == 'xadd' and words[place] == '*' then words[place] = next_id(words[2]) end
    -- Redis might read what is not understood here as a reason to use its own clock.
    local is_understood = name == 'xtrim' and not words[place] or (words[place] or ''):find('^%d')
    if not is_understood or table.concat(words, ' ', 3, math.min(place, #words)):find('%z') then
      return failure('ERR syntax error')
    end
  end
  local key = delay_deadline(name, words)
  local reply = redis.pcall(unpack(words))
  if is_failure(reply) then return reply end
  local at = key and redis.call('PEXPIRETIME', key) or 0
  if at > 0 then in_own_database('ZADD', 'lebre:expiry', integer(at - delay), database .. ' ' .. key) end
  if has_watches and class == 'f' then
    in_own_database('DEL', 'lebre:watched')
  elseif has_watches then
    in_own_database('ZREM', 'lebre:watched', unpack(words, 2))
  end
  return reply
end

-- A replica that is restarted can turn a score of -0 into 0, so a script never sees the sign.
local function unsign_zero_scores(name, words, reply)
  if type(reply) ~= 'table' then return reply == '-0' and '0' or reply end
  if name:find('mpop$') then
    for _, pair in ipairs(reply[2] or {}) do unsign_zero_scores('zpopmin', words, pair) end
    return reply
  end
  local has_pairs = name:find('^zpop')
  for place = 4, #words do has_pairs = has_pairs or words[place]:lower():find('^withscores?$') end
  for place, value in ipairs(reply) do
    local is_score = name == 'zmscore' or name:find('^bzpop') and place == 3 or has_pairs and place % 2 == 0
    if is_score and value == '-0' then reply[place] = '0' end
  end
  return reply
end

-- Returns a failure as the error reply, and does not raise it.
local function command(words)
  for place, word in ipairs(words) do
    if type(word) == 'number' then
      words[place] = string.format('%.17g', word)
    elseif type(word) ~= 'string' then
      return failure('ERR Lua redis lib command arguments must be strings or integers')
    end
  end
  local name = (words[1] or ''):lower()
  if name == 'time' and #words == 1 then
    return { integer(math.floor(now / 1000)), integer(now % 1000 * 1000) }
  end
  local _, last = CLASSES:find(' ' .. name .. '=', 1, true)
  local class = last and CLASSES:sub(last + 1, last + 1) or (name == 'xadd' or name == 'xtrim') and 'w'
  if not class or has_refused_option(name, words) then
    return failure('ERR ' .. name:upper():gsub('%c', ' '):sub(1, 40) .. ' cannot be replicated as this script uses it')
  end
  if class == 's' then return scan(name, words) end
  local reply = ((class == 'r' or class == 'u') and read or write)(name, class, words)
  if name:find('^b?z') then return unsign_zero_scores(name, words, reply) end
  return reply
end

local function refusing(what)
  return function() error(failure('ERR ' .. what .. ' cannot be replicated')) end
end

-- A copy of a library, with some of its members replaced.
local function library(original, members)
  for name, member in pairs(original) do members[name] = members[name] or member end
  return members
end

-- Whether Lua knows the value only by where it is in memory, which differs between replicas.
local function has_address(value)
  local kind = type(value)
  return kind == 'table' or kind == 'function' or kind == 'thread' or kind == 'userdata'
end

local function to_text(value)
  return has_address(value) and type(value) or tostring(value)
end

local function check_order(list)
  for key in pairs(list) do
    if has_address(key) then refusing('the order of a table whose keys are tables or functions')() end
  end
  return list
end

local function ordered_next(list, key)
  return next(key == nil and check_order(list) or list, key)
end

local function ordered_pairs(list)
  return pairs(check_order(list))
end

-- The names that a script has in place of the globals, or not at all.
local LOCALS = 'local KEYS, ARGV, redis, server, math, cjson, tostring, next, pairs, lebre_step,'
  .. ' _G, load, loadstring, getfenv, setfenv, os, collectgarbage, gcinfo = ...; '

local function compile(source)
  local chunk, why = loadstring(LOCALS .. source, '@user_script')
  return chunk, not chunk and failure('ERR Error compiling script (new function): ' .. why)
end

-- `first` is the place in ARGV of the number of keys.
local function run(chunk, first)
  local last, key_count, keys, arguments = #ARGV - 2, ARGV[first], {}, {}
  if not key_count:find('^%d+$') or key_count + first > last then
    return failure('ERR the number of keys must be from 0 to the number of arguments')
  end
  for place = first + 1, last do
    local list = place <= key_count + first and keys or arguments
    list[#list + 1] = ARGV[place]
  end
  local steps = 0
  local function step()
    steps = steps + 1
    if steps > MAX_STEPS then
      error(failure('ERR the script is stopped after ' .. MAX_STEPS .. ' steps'))
    end
  end
  local function protected_call(...)
    steps = steps + STEPS_PER_COMMAND
    local words = { ... }
    for place = 1, select('#', ...) do words[place] = words[place] or false end
    return command(words)
  end
  local own_redis = library(redis, {
    pcall = protected_call,
    call = function(...)
      local reply = protected_call(...)
      if is_failure(reply) then error(reply) end
      return reply
    end,
    setresp = function(version) if version ~= 2 then refusing('redis.setresp')() end end,
    set_repl = refusing('redis.set_repl'),
  })
  local own_math = library(math, { random = refusing('math.random') })
  -- The settings of cjson would outlast the script, until the replica's next restart.
  local own_cjson = { encode = cjson.encode, decode = cjson.decode, null = cjson.null }
  return chunk(keys, arguments, own_redis, own_redis, own_math, own_cjson, to_text, ordered_next, ordered_pairs, step)
end

local function script_command(verb, count)
  if verb == 'load' and count == 3 then
    local chunk, why = compile(stepped_source)
    if not chunk then return why end
    local hash = redis.sha1hex(ARGV[6])
    in_own_database('HSET', 'lebre:scripts', hash, stepped_source)
    return hash
  elseif verb == 'exists' and count > 2 then
    local found = {}
    for place = 6, #ARGV - 2 do
      found[#found + 1] = in_own_database('HEXISTS', 'lebre:scripts', ARGV[place]:lower())
    end
    return found
  elseif verb == 'flush' then
    in_own_database('DEL', 'lebre:scripts')
    return { ok = 'OK' }
  end
  return failure('ERR SCRIPT takes LOAD, EXISTS or FLUSH, with their arguments')
end

-- The client's words are ARGV[4] and those after it, but for the last two.
local name, count = ARGV[4]:lower(), #ARGV - 5
if name == 'script' then return script_command(ARGV[5]:lower(), count) end
if not name:find('^eval') then return command({ unpack(ARGV, 4, #ARGV - 2) }) end
if count < 3 then return failure("ERR wrong number of arguments for '" .. name .. "' command") end
local source = stepped_source
if name:find('^evalsha') then
  source = in_own_database('HGET', 'lebre:scripts', ARGV[5]:lower())
  if not source then return failure('NOSCRIPT No matching script. Please use EVAL.') end
end
local chunk, why = compile(source)
if not chunk then return why end
if name == 'eval' then in_own_database('HSETNX', 'lebre:scripts', redis.sha1hex(ARGV[5]), source) end
return run(chunk, 6)
