/* A program with a bug, for the walk-through in docs/events.md. A name that is too long overwrites a pointer, and the
 * program crashes much later, inside the C library. */
#include <stdio.h>
#include <string.h>

struct account {
    char name[8];
    const char *currency;
};

static struct account account = {"", "EUR"};

static void set_name(const char *name)
{
    for (size_t i = 0; name[i] != '\0'; i++)
        account.name[i] = name[i];
}

static void write_statement(void)
{
    FILE *statement = fopen("statement.txt", "w");
    for (int day = 1; day <= 20000; day++)
        fprintf(statement, "day %d: no change\n", day);
    fputs(account.currency, statement);
    fclose(statement);
}

int main(int count, char **arguments)
{
    set_name(count > 1 ? arguments[1] : "nobody");
    write_statement();
    return 0;
}
