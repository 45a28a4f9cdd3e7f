/*
 * Writes a small project of C files that differ in size and kind, then times its build with one job
 * for each CPU. The sizes and the flags are chosen for the ratio of user to kernel time of the
 * build that DragonFly measured, about 5 to 1.
 */
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

static const char makefile[] = "all: $(patsubst %.c,%.o,$(wildcard *.c))\n"
                               "%.o: %.c ; @gcc -O1 -Wall -c $<\n";
static const char* const headers[] = {"stdint.h", "stddef.h", "errno.h", "string.h", "limits.h"};

static unsigned pick(unsigned choices) {
    static unsigned long state = 2018;
    state = state * 6364136223846793005UL + 1442695040888963407UL;
    return (unsigned)(state >> 33) % choices;
}

static void write_function(FILE* file, unsigned number) {
    const unsigned constant = 2 + pick(97);
    fprintf(file, "long function%u(struct node *node, long value) {\n", number);
    switch (pick(4)) {
    case 0:
        fprintf(file, "for (; node; node = node->next) if (node->key == value + %u) break;\n",
                constant);
        fputs("return node ? node->flags : -1;\n", file);
        break;
    case 1:
        fprintf(file, "if (!node || value > %u) return -22;\n", constant);
        fputs("node->flags |= 1L << value; return node->handler(node->next);\n", file);
        break;
    case 2:
        fprintf(file, "switch (value) { case 1: return node->key; case %u: return 0; }\n",
                constant);
        fputs("return report(\"bad value %ld\", value);\n", file);
        break;
    default: fprintf(file, "return (node->key * %u + value) ^ node->flags;\n", constant);
    }
    fputs("}\n", file);
}

static FILE* create(const char* name) {
    FILE* file = fopen(name, "w");
    if (!file) err(1, "%s", name);
    return file;
}

static void write_source(long number) {
    char name[32];
    snprintf(name, sizeof name, "unit%04ld.c", number);
    FILE* file = create(name);
    fprintf(file, "#include <%s>\n", headers[pick(sizeof headers / sizeof *headers)]);
    fputs("struct node { struct node *next; long key, flags; long (*handler)(struct node *); };\n"
          "long report(const char *format, ...);\n",
          file);
    for (unsigned n = 2 + pick(6); n > 0; --n) write_function(file, n);
    fclose(file);
}

int main(int argc, char** argv) {
    const long files = iterations_from(argc, argv);
    if (mkdir("project", 0755) != 0 || chdir("project") != 0) err(1, "project");
    FILE* file = create("Makefile");
    fputs(makefile, file);
    fclose(file);
    for (long n = 0; n < files; ++n) write_source(n);
    char jobs[32];
    snprintf(jobs, sizeof jobs, "-j%ld", sysconf(_SC_NPROCESSORS_ONLN));

    m5_work_begin(0, 0);
    if (fork() == 0) {
        execlp("make", "make", "-r", jobs, NULL);
        err(127, "make");
    }
    int status = 1;
    wait(&status);
    m5_work_end(0, 0);
    return status != 0;
}
