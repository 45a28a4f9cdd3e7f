/* gem5's m5 utility: m5ops from the guest's shell. */
#include <ctype.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "m5_mmap.h"

/* The form of an m5op that the options have chosen. */
#define OP(name) (m5_mem ? m5_##name##_addr : m5_##name)

static char buffer[1 << 16];
static char** words;
static int word_count;

static int usage(void) {
    fputs("usage: m5 [--inst | --addr [ADDRESS]] COMMAND\n"
          "commands:   exit [DELAY] | fail CODE [DELAY] | sum A B [C [D [E [F]]]]\n"
          "          | resetstats | dumpstats | dumpresetstats | checkpoint  [DELAY [PERIOD]]\n"
          "          | readfile | writefile FILE [HOST_NAME] | switchcpu | initparam [KEY]\n"
          "          | workbegin | workend  [WORK [THREAD]]\n",
          stderr);
    return 2;
}

static uint64_t number(int position) {
    if (position >= word_count) return 0;
    char* end = NULL;
    const uint64_t value = strtoull(words[position], &end, 0);
    if (end == words[position] || *end != '\0') exit(usage());
    return value;
}

static int read_file(void) {
    memset(buffer, 0, sizeof buffer);
    for (uint64_t offset = 0;;) {
        const uint64_t length = OP(read_file)(buffer, sizeof buffer, offset);
        if (length == 0) return 0;
        if (length > sizeof buffer || fwrite(buffer, 1, length, stdout) != length) return 1;
        offset += length;
    }
}

static int write_file(char* path, const char* host_name) {
    const int file = open(path, O_RDONLY);
    const char* name = host_name ? host_name : basename(path);
    for (uint64_t offset = 0;;) {
        const ssize_t length = read(file, buffer, sizeof buffer);
        if (length < 0) {
            fprintf(stderr, "m5: cannot read %s\n", path);
            return 1;
        }
        if (OP(write_file)(buffer, (uint64_t)length, offset, name) != (uint64_t)length) {
            fprintf(stderr, "m5: the simulator refused to write %s\n", name);
            return 1;
        }
        if (length == 0) return 0;
        offset += (uint64_t)length;
    }
}

static int send_fetched(void) {
    ssize_t length = 0;
    while ((length = read(STDIN_FILENO, buffer, sizeof buffer)) > 0)
        wp_send(WP_FETCHED, buffer, (uint64_t)length);
    return length < 0;
}

static int init_param(const char* key) {
    uint64_t halves[2] = {0, 0};
    if (strlen(key) > sizeof halves) return usage();
    memcpy(halves, key, strlen(key));
    printf("%lu", OP(init_param)(halves[0], halves[1]));
    return 0;
}

/* Takes --inst, --addr, --addr ADDRESS and --addr=ADDRESS off the front of `words`. */
static void choose_form(void) {
    int mapped = 0;
    for (; word_count > 0 && words[0][0] == '-'; ++words, --word_count) {
        mapped = strcmp(words[0], "--inst") != 0;
        if (strncmp(words[0], "--addr=", strlen("--addr=")) == 0) {
            words[0] += strlen("--addr=");
            m5op_addr = number(0);
        } else if (mapped && strcmp(words[0], "--addr") != 0) {
            exit(usage());
        } else if (mapped && word_count > 1 && isdigit((unsigned char)words[1][0])) {
            ++words, --word_count;
            m5op_addr = number(0);
        }
    }
    if (mapped && m5op_addr != M5OP_ADDR)
        errx(2, "the m5ops are at %#lx, and nowhere else", M5OP_ADDR);
    if (mapped) map_m5_mem();
}

int main(int argc, char** argv) {
    words = argv + 1;
    word_count = argc - 1;
    choose_form();
    if (word_count-- == 0) return usage();
    const char* command = *words++;

    const struct {
        const char* name;
        void (*call)(uint64_t, uint64_t);
    } with_two_numbers[] = {
        {"resetstats", OP(reset_stats)},
        {"dumpstats", OP(dump_stats)},
        {"dumpresetstats", OP(dump_reset_stats)},
        {"checkpoint", OP(checkpoint)},
        {"workbegin", OP(work_begin)},
        {"workend", OP(work_end)},
    };
    for (size_t n = 0; n < sizeof with_two_numbers / sizeof *with_two_numbers; ++n) {
        if (strcmp(command, with_two_numbers[n].name) != 0) continue;
        with_two_numbers[n].call(number(0), number(1));
        return 0;
    }
    if (strcmp(command, "exit") == 0)
        OP(exit)(number(0));
    else if (strcmp(command, "fail") == 0 && word_count > 0)
        OP(fail)(number(1), number(0));
    else if (strcmp(command, "switchcpu") == 0)
        OP(switch_cpu)();
    else if (strcmp(command, "sum") == 0 && word_count > 1)
        printf("Sum is %lu.\n",
               OP(sum)(number(0), number(1), number(2), number(3), number(4), number(5)));
    else if (strcmp(command, "initparam") == 0)
        return init_param(word_count > 0 ? words[0] : "");
    else if (strcmp(command, "readfile") == 0)
        return read_file();
    else if (strcmp(command, "writefile") == 0 && word_count > 0)
        return write_file(words[0], words[1]);
    else if (strcmp(command, "send") == 0) /* for init */
        return send_fetched();
    else
        return usage();
    return 0;
}
