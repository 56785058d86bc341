/*
 * A QEMU plugin that counts executed instructions by mnemonic. See docs/plugins.md.
 *
 *     cc -O2 -shared -fPIC -o opcodes.so opcodes.c
 *
 * Arguments: out=DIR, where opcodes.txt is written, and optionally skip=N, the instructions to leave out at the start.
 * It assumes one CPU.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "simuboost-plugin.h"

struct opcode {
    char mnemonic[32];
    uint64_t count;
    struct opcode *next;
};

static struct opcode *opcodes;
static uint64_t skip;
static FILE *output;

/* A status other than 0 marks the interval as failed. */
static void fail(const char *what)
{
    perror(what);
    _exit(1);
}

static struct opcode *find_opcode(const char *mnemonic)
{
    for (struct opcode *known = opcodes; known; known = known->next) {
        if (strcmp(known->mnemonic, mnemonic) == 0) {
            return known;
        }
    }
    struct opcode *added = calloc(1, sizeof *added);
    if (!added) {
        fail("opcodes");
    }
    snprintf(added->mnemonic, sizeof added->mnemonic, "%s", mnemonic);
    added->next = opcodes;
    return opcodes = added;
}

/* Runs before every instruction, so it does as little as it can. */
static void executed(unsigned cpu, void *opcode)
{
    (void)cpu;
    if (skip > 0) {
        skip--;
    } else {
        ((struct opcode *)opcode)->count++;
    }
}

/* Runs once for each block of guest code that QEMU translates: the place for slow work. */
static void translated(struct qemu_plugin_tb *block)
{
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        struct qemu_plugin_insn *instruction = qemu_plugin_tb_get_insn(block, i);
        char *text = qemu_plugin_insn_disas(instruction);
        char mnemonic[32] = "unknown";
        sscanf(text, "%31s", mnemonic);
        free(text);
        qemu_plugin_register_vcpu_insn_exec_cb(instruction, executed, QEMU_PLUGIN_CB_NO_REGS, find_opcode(mnemonic));
    }
}

static void exiting(void)
{
    for (struct opcode *opcode = opcodes; opcode; opcode = opcode->next) {
        if (opcode->count > 0) {
            fprintf(output, "%s %" PRIu64 "\n", opcode->mnemonic, opcode->count);
        }
    }
    if (ferror(output) || fclose(output) != 0) {
        fail("opcodes.txt");
    }
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
    (void)info;
    char path[4096] = "";
    for (int i = 0; i < argc; i++) {
        if (strncmp(argv[i], "out=", 4) == 0) {
            snprintf(path, sizeof path, "%s/opcodes.txt", argv[i] + 4);
        } else if (sscanf(argv[i], "skip=%" SCNu64, &skip) != 1) {
            fprintf(stderr, "opcodes: unknown argument %s\n", argv[i]);
            return 1;
        }
    }
    if (!(output = fopen(path, "w"))) {
        perror(*path ? path : "opcodes: the argument out=DIR is missing");
        return 1;
    }
    simuboost_on_translation(id, translated);
    simuboost_on_exit(id, exiting);
    return 0;
}
