/* Makes system calls of many kinds, in a thread and in children too. Some of them fail, and one lasts long. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void *in_thread(void *unused)
{
    /* The name holds an escape sequence, which would clear a terminal. */
    close(open("odd\033[2J<b>", O_CREAT | O_WRONLY, 0600));
    return unused;
}

static void handle(int signal)
{
    (void)signal;
    getppid();
}

static void run_child(char *const *arguments)
{
    if (fork() == 0) {
        arguments ? execv(arguments[0], arguments) : raise(SIGKILL);
        _exit(1);
    }
    wait(NULL);
}

int main(int count, char **arguments)
{
    if (count > 1)
        return 7;
    mkdir("work", 0755);
    int file = open("work/draft", O_CREAT | O_WRONLY, 0644);
    if (write(file, "first words\n", 12) != 12 || chdir("work") != 0)
        return 1;
    close(file);
    rename("draft", "final");
    close(open("final", O_RDONLY));
    unlink("final");
    open("missing", O_RDONLY);
    if (chdir("..") != 0)
        return 1;

    struct sockaddr_in address = {AF_INET, htons(4444), {htonl(INADDR_LOOPBACK)}, {0}};
    connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&address, sizeof address);
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
    usleep(200000);

    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    run_child((char *[]){arguments[0], "two words", NULL});
    run_child(NULL);
    return 0;
}
