/* The smallest Valkey module: the command hello.answer replies 42. It needs neither headers nor a C library. */

typedef int (*command)(void *ctx, void **argv, int argc);

static int (*reply_with_number)(void *ctx, long long number);

static int answer(void *ctx, void **argv, int argc) { return reply_with_number(ctx, 42); }

int ValkeyModule_OnLoad(void *ctx, void **argv, int argc) {
    /* The first word of the context is the function that looks up the rest of the API. */
    int (*look_up)(const char *name, void *function) = *(void **)ctx;
    void (*set_attributes)(void *ctx, const char *name, int version, int api_version);
    int (*create_command)(void *ctx, const char *name, command run, const char *flags, int first_key, int last_key, int step);

    if (look_up("ValkeyModule_SetModuleAttribs", &set_attributes) ||
        look_up("ValkeyModule_CreateCommand", &create_command) ||
        look_up("ValkeyModule_ReplyWithLongLong", &reply_with_number))
        return 1;
    set_attributes(ctx, "hello", 1, 1);
    return create_command(ctx, "hello.answer", answer, "readonly", 0, 0, 0);
}
