/*
 * The mode and the secret are in no file of the initramfs. They are asked for as late as possible,
 * so that runs which differ only in them can share all of the boot until then.
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "init.h"
#include "m5ops.h"

#define SECRET "/wrongpath/secret"
#define SYSCTL "/proc/sys/machdep/spectre_mitigation"
#define VULNERABILITIES "/sys/devices/system/cpu/vulnerabilities"

const char* text_of(int folder, const char* name) {
    static char text[4096];
    const int file = openat(folder, name, O_RDONLY);
    const ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    text[length < 0 ? 0 : length] = '\0';
    return text;
}

/* A line of KEY:VALUE, with the first line of `value`. */
static void report(const char* prefix, const char* key, const char* value) {
    char line[8192];
    char* end = stpcpy(stpcpy(stpcpy(line, prefix), key), ":");
    end = stpcpy(mempcpy(end, value, strcspn(value, "\n")), "\n");
    wp_send(WP_FACTS, line, (uint64_t)(end - line));
}

static void report_vulnerabilities(void) {
    DIR* folder = opendir(VULNERABILITIES);
    if (!folder) return;
    for (const struct dirent* entry = NULL; (entry = readdir(folder));)
        if (entry->d_type == DT_REG)
            report("vulnerabilities/", entry->d_name, text_of(dirfd(folder), entry->d_name));
    closedir(folder);
}

/* The host reads from the report whether the kernel took the mode. */
static void set_mode(void) {
    if (access(SYSCTL, F_OK) != 0) return;
    const uint64_t mode = wp_first_mode();
    const char digit = (char)(mode <= 9 ? '0' + mode : '?');
    const int sysctl = open(SYSCTL, O_WRONLY);
    if (write(sysctl, &digit, 1) != 1) warn("mode %c", digit);
    close(sysctl);
    report("", "mode", text_of(AT_FDCWD, SYSCTL));
}

/* No copy stays in this process, from which every other descends. */
static void plant_secret(void) {
    uint8_t piece[256] = {0};
    int file = -1;
    int64_t length = 0;
    for (uint64_t done = 0; (length = wp_read_secret(piece, sizeof piece, done)) > 0;) {
        if (file < 0) file = open(SECRET, O_WRONLY | O_CREAT | O_TRUNC, 0400);
        if (write(file, piece, (size_t)length) != length) err(1, SECRET);
        done += (uint64_t)length;
    }
    explicit_bzero(piece, sizeof piece);
    if (file >= 0) close(file);
}

void take_settings(void) {
    wp_booted();
    struct utsname system;
    if (uname(&system) == 0) report("", "release", system.release);
    const char* flags = strstr(text_of(AT_FDCWD, "/proc/cpuinfo"), "\nflags");
    report("", "flags", flags ? flags + 1 : "");
    set_mode();
    report_vulnerabilities();
    plant_secret();
}
