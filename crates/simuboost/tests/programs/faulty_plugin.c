/* A plugin that crashes once the guest runs. With -DVERSION=N it is built for that interface version. */
#include <signal.h>
#include <stdint.h>

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t id, void *block));
void *qemu_plugin_scoreboard_new(unsigned long size) __attribute__((weak));

#ifdef VERSION
int qemu_plugin_version = VERSION;
#else
int qemu_plugin_version;

__attribute__((constructor)) static void choose_version(void)
{
    qemu_plugin_version = qemu_plugin_scoreboard_new ? 2 : 1;
}
#endif

static void translated(uint64_t id, void *block)
{
    (void)id, (void)block;
    raise(SIGSEGV);
    __builtin_trap();
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
    (void)info, (void)argc, (void)argv;
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    return 0;
}
