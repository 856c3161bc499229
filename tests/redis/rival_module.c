/* A module that takes the names that RedisBloom takes: the command BF.ADD, and its data type. */

typedef int (*Command)(void *, void *, int);

static int (*reply)(void *, const char *);

static int add(void *ctx, void *argv, int argc) { return reply(ctx, "rival"); }

int RedisModule_OnLoad(void *ctx, void *argv, int argc) {
    int (*find)(const char *, void *) = *(int (**)(const char *, void *))ctx;
    void (*introduce)(void *, const char *, int, int);
    int (*create_command)(void *, const char *, Command, const char *, int, int, int);
    void *(*create_type)(void *, const char *, int, void *);
    unsigned long long methods[32] = {1}; /* a version, and no callbacks */
    find("RedisModule_SetModuleAttribs", &introduce);
    find("RedisModule_CreateCommand", &create_command);
    find("RedisModule_CreateDataType", &create_type);
    find("RedisModule_ReplyWithSimpleString", &reply);
    introduce(ctx, "rival", 1, 1);
    return create_command(ctx, "bf.add", add, "write", 1, 1, 1) ||
           !create_type(ctx, "MBbloom--", 4, methods);
}
