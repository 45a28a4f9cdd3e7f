/* Lua's compiler, interpreter and collector: indirect jumps, calls, strings and tables. */
#include <lua5.4/lauxlib.h>
#include <lua5.4/lua.h>
#include <lua5.4/lualib.h>

#include "programs.h"

enum { BYTES = 5 << 10 };

static const char script[] =
    "local text, end_slice = ...\n"
    "local counts, root, lines, total = {}, nil, 0, 0\n"
    "local function insert(node, word)\n"
    "  if not node then return {word = word} end\n"
    "  if word < node.word then node.left = insert(node.left, word)\n"
    "  else node.right = insert(node.right, word) end\n"
    "  return node\n"
    "end\n"
    "local function steps(n)\n"
    "  local count = 0\n"
    "  while n > 1 and count < 12 do\n"
    "    if n % 2 == 0 then n = n // 2 else n = 3 * n + 1 end\n"
    "    count = count + 1\n"
    "  end\n"
    "  return n\n"
    "end\n"
    "end_slice(0)\n"
    "for line in text:gmatch('[^\\n]+') do\n"
    "  local kept = {}\n"
    "  for word in line:lower():gmatch('%a+') do\n"
    "    if not counts[word] then root = insert(root, word) end\n"
    "    counts[word] = (counts[word] or 0) + 1\n"
    "    total = total + steps(word:byte(1) * #word + counts[word])\n"
    "    if #word > 3 then kept[#kept + 1] = word:sub(2) .. word:sub(1, 1) end\n"
    "  end\n"
    "  table.sort(kept, function(a, b) return #a < #b end)\n"
    "  total = total + #table.concat(kept, ' ')\n"
    "  lines = lines + 1\n"
    "  if lines % 4 == 0 then end_slice(total) end\n"
    "end\n"
    "end_slice(total)\n";

static char* text;

static void prepare(void) { text = make_text(BYTES); }

static int end_slice_from_lua(lua_State* lua) {
    const lua_Integer result = luaL_checkinteger(lua, 1);
    end_slice(&result, sizeof result);
    return 0;
}

static void run(void) {
    lua_State* lua = luaL_newstate();
    luaL_requiref(lua, LUA_STRLIBNAME, luaopen_string, 1);
    luaL_requiref(lua, LUA_TABLIBNAME, luaopen_table, 1);
    require(luaL_loadstring(lua, script) == LUA_OK, "luaL_loadstring");
    lua_pushstring(lua, text);
    lua_pushcfunction(lua, end_slice_from_lua);
    require(lua_pcall(lua, 2, 0, 0) == LUA_OK, "lua_pcall");
}

PROGRAM(lua, prepare, run);
