/* What an ordinary system's start-up provides. A user's own kernel may lack any of it. */
#include <err.h>
#include <fcntl.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "init.h"
#include "m5ops.h"

#define HUGE_PAGES "/sys/kernel/mm/transparent_hugepage/enabled"

static void start_loopback(void) {
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
    const int control = socket(AF_INET, SOCK_DGRAM, 0);
    if (control < 0) return;
    if (ioctl(control, SIOCSIFFLAGS, &request) != 0) warn("lo");
    close(control);
}

/* Linux turns them off with less than 512 MiB to spare, which the default guest has. */
static void allow_huge_pages(void) {
    if (!strstr(text_of(AT_FDCWD, HUGE_PAGES), "[never]") ||
        strstr(text_of(AT_FDCWD, "/proc/cmdline"), "transparent_hugepage="))
        return;
    const int setting = open(HUGE_PAGES, O_WRONLY);
    if (write(setting, "madvise", 7) != 7) warn(HUGE_PAGES);
    close(setting);
}

void start_services(void) {
    mkdir("/dev/pts", 0755);
    mount("devpts", "/dev/pts", "devpts", MS_SILENT, NULL);
    start_loopback();
    allow_huge_pages();
}

/* Each is there already, but empty. */
void fill_late_files(void) {
    if (access(JOB "/late", F_OK) != 0) return;
    static char piece[1 << 20];
    memset(piece, 1, sizeof piece); /* the host writes only to pages that are there */
    if (mount(NULL, "/", NULL, MS_REMOUNT, "size=95%") != 0) warn("/");
    char** paths = read_list(JOB "/late");
    for (uint64_t number = 0; paths[number]; ++number) {
        struct stat before;
        const int file = open(paths[number], O_WRONLY);
        if (file < 0 || fstat(file, &before) != 0) err(1, "%s", paths[number]);
        int64_t length = 0;
        for (uint64_t done = 0; (length = wp_read_late_file(number, piece, sizeof piece, done));
             done += (uint64_t)length)
            if (length < 0 || write(file, piece, (size_t)length) != length)
                err(1, "%s", paths[number]);
        futimens(file, (struct timespec[]){before.st_atim, before.st_mtim});
        close(file);
    }
    free(paths);
}
