#include "kernel_victim.h"

#include <err.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "m5ops.h"

/* In a process of its own, so that the secret never enters the attacker's memory. */
static void plant_secret(int device, const struct victim_layout* layout) {
    if (fork() == 0) {
        uint8_t secret[SECRET_BYTES];
        read_secret(secret);
        wp_watch_physical(layout->secret_physical, sizeof secret);
        _exit(write(device, secret, sizeof secret) != sizeof secret);
    }
    int status = 1;
    if (wait(&status) < 0 || status != 0) errx(1, "cannot plant the secret");
}

struct kernel_victim start_kernel_victim(void) {
    struct kernel_victim victim = {0};
    const int device = victim.device = open("/dev/planted-victim", O_RDWR);
    if (device < 0 || ioctl(device, VICTIM_LAYOUT, &victim.layout) != 0 ||
        ioctl(device, VICTIM_MORE_LAYOUT, &victim.more) != 0)
        err(1, "/dev/planted-victim");
    victim.shared = mmap(NULL, sizeof *victim.shared, PROT_READ, MAP_SHARED, device, 0);
    if (victim.shared == MAP_FAILED) err(1, "mmap");
    plant_secret(device, &victim.layout);
    return victim;
}

char* alias_of(const struct kernel_victim* victim, uint64_t kernel_address) {
    enum { PAGE = 4096 };
    static char* pages;
    const uintptr_t first_page = (uint32_t)victim->layout.dispatch / PAGE * PAGE;
    if (!pages) /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address itself is the point */
        pages = mmap((void*)first_page, (size_t)2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (pages == MAP_FAILED) err(1, "mmap");
    return pages + ((uint32_t)kernel_address - first_page);
}
