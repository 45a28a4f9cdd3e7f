-- mazes.lua ROUNDS
local SIDE = 32
local Heap = {}
Heap.__index = Heap

function Heap:push(item)
  local at = #self + 1
  while at > 1 and self[at // 2].cost > item.cost do
    self[at], at = self[at // 2], at // 2
  end
  self[at] = item
end

function Heap:pop()
  local top, last = self[1], table.remove(self)
  local at, size = 1, #self
  while 2 * at <= size do
    local child = 2 * at
    if child < size and self[child + 1].cost < self[child].cost then child = child + 1 end
    if self[child].cost >= last.cost then break end
    self[at], at = self[child], child
  end
  if size > 0 then self[at] = last end
  return top
end

local function solve(tolls)
  local open, seen = setmetatable({}, Heap), {}
  open:push({ x = 1, y = 1, cost = 0, way = "" })
  while true do
    local here = open:pop()
    if here.x == SIDE and here.y == SIDE then return here end
    for _, step in ipairs({ { 1, 0, "e" }, { 0, 1, "s" }, { -1, 0, "w" }, { 0, -1, "n" } }) do
      local x, y = here.x + step[1], here.y + step[2]
      local toll = tolls[y] and tolls[y][x]
      if toll and not seen[y * SIDE + x] then
        seen[y * SIDE + x] = true
        open:push({ x = x, y = y, cost = here.cost + toll, way = here.way .. step[3] })
      end
    end
  end
end

math.randomseed(1)
for _ = 1, tonumber(arg[1]) do
  local tolls = {}
  for y = 1, SIDE do
    tolls[y] = {}
    for x = 1, SIDE do tolls[y][x] = math.random(9) end
  end
  local found = solve(tolls)
  print(found.cost, (found.way:gsub("e+", function(run) return #run .. "e" end)))
end
