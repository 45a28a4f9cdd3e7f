/* Uses what ordinary software expects of Linux, and exits with a message if anything is missing. */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <pty.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    if (!(condition)) err(1, #condition)

static void over_loopback(int type) {
    struct sockaddr_in place = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}, {0}};
    const int server = socket(AF_INET, type, 0);
    const int client = socket(AF_INET, type, 0);
    char got[8] = "";
    CHECK(bind(server, (struct sockaddr*)&place, sizeof place) == 0);
    CHECK(type == SOCK_DGRAM || listen(server, 1) == 0);
    CHECK(connect(client, (struct sockaddr*)&place, sizeof place) == 0);
    CHECK(write(client, "hello", 5) == 5);
    CHECK(read(type == SOCK_DGRAM ? server : accept(server, NULL, NULL), got, 7) == 5);
}

static void in_a_huge_page(void) {
    const size_t size = 2 << 20;
    char* memory = aligned_alloc(size, size);
    char text[4096] = "";
    CHECK(memory && madvise(memory, size, MADV_HUGEPAGE) == 0);
    *(volatile char*)memory = 1;
    CHECK(read(open("/proc/self/smaps_rollup", O_RDONLY), text, sizeof text - 1) > 0);
    CHECK(strstr(text, "AnonHugePages:      2048 kB"));
    free(memory);
}

int main(void) {
    int ends[2];
    uint32_t leaf[4];
    over_loopback(SOCK_STREAM);
    over_loopback(SOCK_DGRAM);
    in_a_huge_page();
    CHECK(openpty(&ends[0], &ends[1], NULL, NULL, NULL) == 0 && isatty(ends[1]));
    CHECK(pread(open("/dev/cpu/0/cpuid", O_RDONLY), leaf, sizeof leaf, 7) == sizeof leaf);
    CHECK(leaf[1] >> 5 & 1); /* AVX2 */
    CHECK(prctl(PR_SET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, PR_SPEC_DISABLE, 0, 0) == 0);
    puts("all there");
}
