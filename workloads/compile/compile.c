/*
 * Writes a small project of C files that differ in size and kind, then times its build. The sizes
 * and the flags are chosen for the ratio of user to kernel time of the build that DragonFly
 * measured, about 5 to 1.
 *
 * A mode's cost also depends on how often the kernel is entered. DragonFly's mode 1 cost
 * Skylake 2.4 to 5%, at 488 ns for each entry: one in 31,000 to 65,000 cycles. Tools that start
 * afresh for each small file would enter Linux once in 21,000, mostly to fault in a page. So they
 * map their memory in bulk, and gcc does not resolve the paths of headers.
 *
 * That build had thousands of files, and kept every CPU busy with two jobs. A short one would end
 * with idle CPUs, and that ragged end would be most of the difference between two runs. So each CPU
 * builds a copy of its own, and starts at another file than its neighbour.
 */
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"
#include "tasks.h"

static const char makefile[] = "all: $(patsubst %.c,%.o,$(sort $(wildcard *.c)))\n"
                               "%.o: %.c ; @gcc -O2 -Wall -fno-canonical-system-headers -c $<\n";
static const char prefault[] = "#include <sys/mman.h>\n"
                               "__attribute__((constructor)) static void prefault(void) {\n"
                               "    mlockall(MCL_FUTURE);\n"
                               "}\n";
static const char* const headers[] = {"stdint.h", "stddef.h", "errno.h", "string.h", "limits.h"};

enum { SEED = 2018 };
static unsigned long random_state;

static unsigned pick(unsigned choices) {
    random_state = random_state * 6364136223846793005UL + 1442695040888963407UL;
    return (unsigned)(random_state >> 33) % choices;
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

static void write_source(const char* name) {
    FILE* file = create(name);
    fprintf(file, "#include <%s>\n", headers[pick(sizeof headers / sizeof *headers)]);
    fputs("struct node { struct node *next; long key, flags; long (*handler)(struct node *); };\n"
          "long report(const char *format, ...);\n",
          file);
    for (unsigned n = 3 + pick(7); n > 0; --n) write_function(file, n);
    fclose(file);
}

static void write_project(long cpu, long files) {
    char name[64];
    snprintf(name, sizeof name, "project%ld", cpu);
    if (mkdir(name, 0755) != 0) err(1, "%s", name);
    snprintf(name, sizeof name, "project%ld/Makefile", cpu);
    FILE* file = create(name);
    fputs(makefile, file);
    fclose(file);
    random_state = SEED;
    for (long n = 0; n < files; ++n) {
        snprintf(name, sizeof name, "project%ld/unit%04ld.c", cpu, (n + cpu) % files);
        write_source(name);
    }
}

static void preload_prefaulting(void) {
    FILE* file = create("/tmp/prefault.c");
    fputs(prefault, file);
    fclose(file);
    if (system("gcc -shared -nostdlib -fPIC -o /tmp/prefault.so /tmp/prefault.c") != 0)
        errx(1, "cannot build prefault.so");
    setenv("LD_PRELOAD", "/tmp/prefault.so", 1);
}

static void build_project(long cpu) {
    char name[32];
    snprintf(name, sizeof name, "project%ld", cpu);
    if (chdir(name) != 0) err(1, "%s", name);
    pin_to((int)cpu);
    execlp("make", "make", "-r", "-j2", NULL);
    err(127, "make");
}

int main(int argc, char** argv) {
    const long files = iterations_from(argc, argv);
    const long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    for (long cpu = 0; cpu < cpus; ++cpu) write_project(cpu, files);
    preload_prefaulting();

    int failed = 0;
    m5_work_begin(0, 0);
    for (long cpu = 0; cpu < cpus; ++cpu) {
        const pid_t child = fork();
        if (child == 0) build_project(cpu);
        failed |= child < 0;
    }
    for (int status = 0; wait(&status) > 0;) failed |= status != 0;
    m5_work_end(0, 0);
    return failed;
}
