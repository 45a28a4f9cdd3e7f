/* SQLite in memory: parsing, planning and running statements, in more code than an L1 holds. */
#include <sqlite3.h>
#include <stdlib.h>
#include <string.h>

#include "programs.h"

enum { STATEMENTS = 130, SLICE = 4, LONGEST = 512 };

static const char* const schema[] = {
    "pragma temp_store = memory",
    "create table item(id integer primary key, name text, owner int, price real)",
    "create index by_name on item(name)",
    "create index by_owner on item(owner, price)",
};
static const char* statements[STATEMENTS];

static const char* make_statement(void) {
    struct buffer sql = new_buffer(LONGEST);
    const char* word = random_word();
    const unsigned number = random_below(24);
    switch (random_below(9)) {
    case 0:
        append(&sql, "select name, price from item where name > '%s' order by name limit 5", word);
        break;
    case 1:
        append(&sql, "select owner, count(*), max(name) from item where owner < %u group by 1",
               number / 2);
        break;
    case 2:
        append(&sql,
               "select a.name, upper(b.name) from item a join item b on b.id = a.owner "
               "where a.owner = %u order by a.id desc",
               number);
        break;
    case 3: append(&sql, "update item set price = price * 2 where owner = %u", number); break;
    case 4: append(&sql, "delete from item where name = '%s' and owner > %u", word, number); break;
    default:
        append(&sql, "insert into item(name, owner, price) values ('%s', %u, 1.5)", word, number);
        for (uint32_t n = random_below(4); n; --n) {
            append(&sql, ", ('%s', ", random_word());
            append(&sql, "%u, ", random_below(24));
            append(&sql, "%u.25)", random_below(1000));
        }
    }
    return sql.data;
}

static void prepare(void) {
    sqlite3_config(SQLITE_CONFIG_SINGLETHREAD);
    require(sqlite3_initialize() == SQLITE_OK, "sqlite3_initialize");
    for (size_t n = 0; n < STATEMENTS; ++n) statements[n] = make_statement();
}

static int add_row(void* total, int count, char** values, char** names) {
    (void)names;
    uint64_t* sum = total;
    for (int n = 0; n < count; ++n) *sum = *sum * 31 + strlen(values[n]) + (uint8_t)values[n][0];
    return 0;
}

static void run(void) {
    sqlite3* database = NULL;
    uint64_t total = 0;
    require(sqlite3_open(":memory:", &database) == SQLITE_OK, "sqlite3_open");
    for (size_t n = 0; n < sizeof schema / sizeof *schema; ++n) {
        require(sqlite3_exec(database, schema[n], NULL, NULL, NULL) == SQLITE_OK, schema[n]);
        end_slice(NULL, 0);
    }
    for (size_t n = 0; n < STATEMENTS; ++n) {
        const char* sql = statements[n];
        require(sqlite3_exec(database, sql, add_row, &total, NULL) == SQLITE_OK, sql);
        if (n % SLICE == SLICE - 1) end_slice(&total, sizeof total);
    }
    sqlite3_close(database);
    end_slice(&total, sizeof total);
}

PROGRAM(sqlite, prepare, run);
