/* Once it is open, any number of threads may use it. */
typedef struct {
    int open;
    ct_module modules[sizeof ct_files / sizeof *ct_files];
    ct_entry entries[sizeof ct_entries / sizeof *ct_entries];
} ct_design;

static inline void ct_close(ct_design *design) {
    for (size_t i = 0; i < sizeof ct_files / sizeof *ct_files; i++)
        if (design->modules[i]) ct_unload(design->modules[i]);
    memset(design, 0, sizeof *design);
}

/* Loads every variant from the bundle's folder. If it fails, there is nothing to close. */
static inline int ct_open(ct_design *design, const char *folder) {
    char path[4096];
    int status = ct_fits();
    memset(design, 0, sizeof *design);
    for (size_t i = 0; !status && i < sizeof ct_files / sizeof *ct_files; i++) {
        unsigned char *content = ct_read(folder, &ct_files[i], path, sizeof path);
        status = content ? ct_load(&design->modules[i], path, content) : COTENSOR_FILE;
        if (status) design->modules[i] = NULL;
        free(content);
    }
    for (size_t i = 0; !status && i < sizeof ct_entries / sizeof *ct_entries; i++)
        status = ct_find(&design->entries[i], design->modules[ct_entries[i].file], ct_entries[i].name,
                         ct_entries[i].shared_bytes);
    if (status) ct_close(design);
    design->open = !status;
    return status;
}
