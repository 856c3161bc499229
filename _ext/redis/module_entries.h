/* A server passes a command's function no data, so each command needs a function of its own.
 * These are 512 of them, which pass their number on. The name in the request would not do:
 * it has any case, and rename-command changes it.
 */
#include "module_api.h"

static int (*enter_command)(Ctx *, Str **, int, int number);

#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n) \
    EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) \
    EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define EACH_OCTAL_NUMBER(X) \
    SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03) \
    SIXTY_FOUR(X, 04) SIXTY_FOUR(X, 05) SIXTY_FOUR(X, 06) SIXTY_FOUR(X, 07)

#define DEFINE_ENTRY(n) \
    static int entry_##n(Ctx *ctx, Str **argv, int argc) { return enter_command(ctx, argv, argc, n); }
#define NAME_ENTRY(n) entry_##n,

EACH_OCTAL_NUMBER(DEFINE_ENTRY)
static const CommandProc entries[] = {EACH_OCTAL_NUMBER(NAME_ENTRY)};
enum { ENTRY_COUNT = sizeof(entries) / sizeof(*entries) };
