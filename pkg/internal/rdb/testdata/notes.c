/* A module that saves data apart from keys in every snapshot, as Redis 8's search and JSON modules do.
 * It needs neither headers nor a C library. */

static void (*save_unsigned)(void *file, unsigned long long value);
static void (*save_signed)(void *file, long long value);
static void (*save_float)(void *file, float value);
static void (*save_double)(void *file, double value);
static void (*save_text)(void *file, const char *text, unsigned long size);

static int load(void *file, int version, int when) { return 1; }

static void save(void *file, int when) {
    save_unsigned(file, 1ULL << 40);
    save_signed(file, -7);
    save_float(file, 1.5f);
    save_double(file, 2.5);
    save_text(file, "an index", 8);
}

int RedisModule_OnLoad(void *ctx, void **argv, int argc) {
    int (*look_up)(const char *name, void *function) = *(void **)ctx;
    void (*set_name)(void *ctx, const char *name, int version, int api);
    void *(*create_type)(void *ctx, const char *name, int version, void *methods);
    if (look_up("RedisModule_SetModuleAttribs", &set_name) || look_up("RedisModule_CreateDataType", &create_type) ||
        look_up("RedisModule_SaveUnsigned", &save_unsigned) || look_up("RedisModule_SaveSigned", &save_signed) ||
        look_up("RedisModule_SaveFloat", &save_float) || look_up("RedisModule_SaveDouble", &save_double) ||
        look_up("RedisModule_SaveStringBuffer", &save_text))
        return 1;
    enum { before_keys = 1, after_keys = 2 };
    struct {
        unsigned long long version;
        void *for_keys[6], *load, *save;
        int when;
    } methods = {.version = 2, .load = load, .save = save, .when = before_keys | after_keys};
    set_name(ctx, "notes", 1, 1);
    return !create_type(ctx, "testnotes", 1, &methods);
}
