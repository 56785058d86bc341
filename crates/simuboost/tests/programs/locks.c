/* Preloaded, this gives flock() the rules of another file system: those of NFSv4, or with -DNO_LOCKS those of Lustre
 * without `-o flock`. NFSv4's are in nfs4_proc_lock() of Linux. */
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

int flock(int file, int operation)
{
#ifdef NO_LOCKS
    errno = ENOSYS;
    return -1;
#endif
    int mode = fcntl(file, F_GETFL) & O_ACCMODE;
    if ((operation & LOCK_EX && mode == O_RDONLY) || (operation & LOCK_SH && mode == O_WRONLY)) {
        errno = EBADF;
        return -1;
    }
    return syscall(SYS_flock, file, operation);
}
