/* The guest's first process. A shell script would add an eighth to the boot. */
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init.h"
#include "m5_mmap.h"

char** read_list(const char* name) {
    struct stat info;
    const int file = open(name, O_RDONLY | O_CLOEXEC);
    if (file < 0 || fstat(file, &info) != 0) err(1, "%s", name);
    const size_t size = (size_t)info.st_size;
    char** list = calloc(size + 1, sizeof *list + 1);
    if (!list) err(1, "%s", name);
    char* text = (char*)(list + size + 1);
    if (read(file, text, size) != info.st_size) err(1, "%s", name);
    close(file);
    for (size_t at = 0, n = 0; at < size; at += strlen(text + at) + 1) list[n++] = text + at;
    return list;
}

/* A user's own kernel may lack any of these, and most programs can do without. */
static void mount_file_systems(void) {
    static const char* const mounts[][2] = {
        {"proc", "/proc"}, {"sysfs", "/sys"}, {"devtmpfs", "/dev"}};
    static const char* const links[][2] = {{"/proc/self/fd", "/dev/fd"},
                                           {"fd/0", "/dev/stdin"},
                                           {"fd/1", "/dev/stdout"},
                                           {"fd/2", "/dev/stderr"}};
    for (size_t n = 0; n < sizeof mounts / sizeof *mounts; ++n)
        if (mount(mounts[n][0], mounts[n][1], mounts[n][0], MS_SILENT, NULL) != 0)
            warn("%s", mounts[n][1]);
    mkdir("/dev/shm", 0);
    chmod("/dev/shm", 01777);
    for (size_t n = 0; n < sizeof links / sizeof *links; ++n)
        if (symlink(links[n][0], links[n][1]) != 0) warn("%s", links[n][1]);
}

/*
 * gem5's programs reach the m5ops by mapping /dev/mem, which our kernel lacks. A sparse file takes
 * its place, and the host makes the pages at the window's offset answer as the window would.
 */
static void stand_in_for_dev_mem(void) {
    const int file = open("/dev/mem", O_RDWR | O_CREAT | O_EXCL, 0600);
    if (file < 0) return;
    const int sharing = MAP_SHARED | MAP_POPULATE;
    void* pages = ftruncate(file, M5OP_ADDR + M5_WINDOW_BYTES) != 0
                      ? MAP_FAILED
                      : mmap(NULL, M5_WINDOW_BYTES, PROT_READ, sharing, file, M5OP_ADDR);
    if (pages != MAP_FAILED) {
        wp_stand_in_for_window(pages);
        munmap(pages, M5_WINDOW_BYTES);
    }
    close(file);
}

/*
 * Gives busybox each of its names that no file has taken. Linux would spend four times as long on
 * unpacking these links from the initramfs.
 */
static void link_applets(const char* path, char** applets) {
    const int folder = open(path, O_PATH);
    for (char** name = applets; *name; ++name)
        if (symlinkat(TOOLS "/busybox", folder, *name) != 0) continue;
    close(folder);
}

static pid_t forked(void) {
    const pid_t child = fork();
    if (child < 0) err(1, "fork");
    return child;
}

/* Returns whether it succeeded. Orphans that end meanwhile are reaped too. */
static int await(pid_t child) {
    int status = 1;
    for (pid_t ended = 0; ended != child && ended >= 0;) ended = wait(&status);
    return status == 0;
}

static void run_script(const char* script) {
    const pid_t child = forked();
    if (child == 0) {
        execle(TOOLS "/busybox", "sh", "-c", script, NULL, (char*[]){"PATH=" TOOLS, NULL});
        err(127, "sh");
    }
    await(child);
}

int main(void) {
    mount_file_systems();
    char** applets = read_list(JOB "/applets");
    link_applets(TOOLS, applets);
    link_applets("/bin", applets);
    free(applets);
    start_services();
    vary_placement();
    take_settings();
    fill_late_files();
    stand_in_for_dev_mem();

    if (access(JOB "/switchable", F_OK) == 0) run_script("switcher");
    const pid_t launcher = forked();
    if (launcher == 0) launch();
    if (!await(launcher)) return 1; /* the kernel panics, and the host reports that */

    struct stat fetch;
    if (stat(JOB "/fetch", &fetch) == 0 && fetch.st_size > 0)
        run_script("xargs -0 tar -cf - <" JOB "/fetch | m5 send");
    m5_exit(0);
}
