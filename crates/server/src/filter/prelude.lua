-- Runs before the site's script.
local slurm, tell, log, read, check_time = ...

-- A script may catch any error but that of its time limit.
local function in_time(...)
    check_time()
    return ...
end
local catch, catch_with, resume = pcall, xpcall, coroutine.resume
pcall = function(...) return in_time(catch(...)) end
xpcall = function(...) return in_time(catch_with(...)) end
coroutine.resume = function(...) return in_time(resume(...)) end

-- Debian's Slurm has Lua 5.1, so many scripts are written for that.
unpack, loadstring = table.unpack, load
table.getn = function(list) return #list end
string.gfind = string.gmatch
math.pow = function(base, exponent) return base ^ exponent end
math.mod = math.fmod

-- There, %d cuts off a fraction.
local strict_format = string.format
function string.format(pattern, ...)
    local done, text = pcall(strict_format, pattern, ...)
    if done then return text end
    local values, place = table.pack(...), 0
    local lenient = tostring(pattern):gsub("%%[-+ #%d.]*(.)", function(kind)
        if kind == "%" then return end
        place = place + 1
        if (kind == "d" or kind == "i" or kind == "u") and type(values[place]) == "number" then
            values[place] = values[place] // 1
            return "%.0f"
        end
    end)
    return strict_format(lenient, table.unpack(values, 1, values.n))
end

-- The script shares the server's process.
os.exit = function() error("os.exit would end the server; return a code instead", 2) end

slurm.user_msg = tell
slurm.log = log
slurm.error = function(text) log(-1, text) end
slurm.log_user = function(...) tell(string.format(...)) end
local levels = { error = -1, info = 0, verbose = 1, debug = 2, debug2 = 3, debug3 = 4, debug4 = 5 }
for name, level in pairs(levels) do
    slurm["log_" .. name] = function(...) log(level, string.format(...)) end
end

_G.slurm = setmetatable(slurm, {
    __index = function(_, name)
        if name ~= "jobs" and name ~= "reservations" then return nil end
        local found = read(name)
        rawset(slurm, name, found)
        return found
    end,
})
