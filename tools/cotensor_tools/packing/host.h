#include <dlfcn.h>
#include <sys/utsname.h>

typedef void *ct_module;
typedef void (*ct_entry)(void);

/* Each library has a scope of its own, as all of them give their entries the same names. None is ever unmapped,
   since OpenMP's threads outlive a call. */
static inline int ct_load(ct_module *module, const char *path, const void *content) {
    (void)content;
    return (*module = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)) ? COTENSOR_OK : COTENSOR_DEVICE;
}

static inline void ct_unload(ct_module module) { dlclose(module); }

static inline int ct_find(ct_entry *entry, ct_module module, const char *name, int shared_bytes) {
    void *address = dlsym(module, name);
    (void)shared_bytes;
    memcpy(entry, &address, sizeof address);
    return address ? COTENSOR_OK : COTENSOR_FILE;
}

static inline int ct_clear_flag(void *scratch) {
    memset(scratch, 0, sizeof(int32_t));
    return COTENSOR_OK;
}

static inline int ct_read_flag(void *scratch) {
    int32_t flag;
    memcpy(&flag, scratch, sizeof flag);
    return flag ? COTENSOR_INDEX : COTENSOR_OK;
}

/* Whether this processor has the architecture and every extension that the libraries were built for. */
static inline int ct_fits(void) {
    char line[16384], word[80];
    struct utsname here;
    int listed = 0;
    FILE *info = fopen("/proc/cpuinfo", "r");
    while (info && !listed && fgets(line, sizeof line, info))
        listed = !strncmp(line, "flags", 5) || !strncmp(line, "Features", 8);
    if (info) fclose(info);
    if (!listed) line[0] = 0;
    if (strchr(line, '\n')) *strchr(line, '\n') = ' ';
    if (uname(&here)) return COTENSOR_DEVICE;
    for (const char *const *needed = ct_extensions; *needed; needed++) {
        snprintf(word, sizeof word, " %s ", *needed);
        if (strcmp(here.machine, *needed) && !strstr(line, word)) return COTENSOR_DEVICE;
    }
    return COTENSOR_OK;
}
