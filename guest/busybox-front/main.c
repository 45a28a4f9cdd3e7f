/*
 * Stands in for busybox when a copied program has the name of one of its applets. The busybox
 * behind it knows those applets by other names, so that its shell searches PATH for the real ones.
 * This gives them back to whoever asks busybox for them.
 */
#include <err.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#define FOLDER "/wrongpath/applets"

static const char* base_name(const char* path) {
    const char* slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int main(int count, char** words) {
    char** applet = words;
    if (count > 1 && strcmp(base_name(words[0]), "busybox") == 0) applet = words + 1;

    /* The link FOLDER/renamed/NAME holds the applet's other name. */
    static char path[PATH_MAX] = FOLDER "/renamed/";
    static char other[NAME_MAX + 1];
    strncat(path, base_name(*applet), NAME_MAX);
    if (readlink(path, other, NAME_MAX) > 0) *applet = other;
    execv(FOLDER "/busybox", words);
    err(127, "busybox");
}
