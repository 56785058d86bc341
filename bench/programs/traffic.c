/* Traffic that notices any fault of the network. Senders go on until the file /stop exists.

     traffic udp-send HOST RATE   numbered datagrams, never sent twice; RATE a second, or with 0 as fast as they are taken
     traffic udp-receive HOST     counts those that are lost or repeated
     traffic tcp-send HOST        a stream of pseudo-random bytes, and its checksum
     traffic tcp-receive          the checksum of what arrives
     traffic gate ADDRESS         creates /stop once that address answers, as a gateway does only with an uplink */
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/ip_icmp.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DATA_PORT = 7001, CREDIT_PORT, STREAM_PORT };
/* More than a card's ring holds, so that frames also wait outside QEMU. */
enum { WINDOW = 384, CREDIT_STEP = 32, PATIENCE_MS = 20000 };

struct datagram {
    uint64_t number, is_last;
    char filling[240];
};

static int must(int result, const char *what) {
    if (result >= 0) return result;
    perror(what);
    exit(1);
}

static struct sockaddr *address(const char *host, int port) {
    struct addrinfo *found, wanted = {.ai_family = AF_INET};
    must(getaddrinfo(host, NULL, &wanted, &found) ? -1 : 0, host);
    ((struct sockaddr_in *)found->ai_addr)->sin_port = htons(port);
    return found->ai_addr;
}

static int bound(int kind, int port) {
    int own = socket(AF_INET, kind, 0), bytes = 8 << 20;
    setsockopt(own, SOL_SOCKET, SO_RCVBUFFORCE, &bytes, sizeof bytes);
    must(bind(own, address("0.0.0.0", port), sizeof(struct sockaddr_in)), "bind");
    return own;
}

static int readable(int own, int milliseconds) { return poll(&(struct pollfd){own, POLLIN}, 1, milliseconds) > 0; }

static int stopped(void) { return access("/stop", F_OK) == 0; }

static int udp_send(const char *host, int rate) {
    int own = bound(SOCK_DGRAM, CREDIT_PORT);
    struct sockaddr *peer = address(host, DATA_PORT);
    struct datagram next = {0};
    uint64_t allowed = 0, credit;
    for (; !next.is_last; next.number++) {
        /* Only a lost credit makes the wait end by itself, which the receiver's count then shows. */
        while (readable(own, next.number < allowed ? 0 : next.number ? PATIENCE_MS : -1))
            if (recv(own, &credit, sizeof credit, 0) > 0 && credit > allowed) allowed = credit;
        if (next.number % CREDIT_STEP == 0) {
            if (rate) usleep(1000000L * CREDIT_STEP / rate);
            next.is_last = stopped();
        }
        must(sendto(own, &next, sizeof next, 0, peer, sizeof(struct sockaddr_in)), "send");
    }
    printf("udp sent %lu\n", next.number);
    return 0;
}

static int udp_receive(const char *host) {
    int own = bound(SOCK_DGRAM, DATA_PORT);
    struct sockaddr *peer = address(host, CREDIT_PORT);
    struct datagram got = {0};
    uint64_t expected = 0, received = 0, lost = 0, repeated = 0, credit = WINDOW;
    do sendto(own, &credit, sizeof credit, 0, peer, sizeof(struct sockaddr_in));
    while (!readable(own, 50));
    puts("udp running");
    while (!got.is_last && readable(own, 3 * PATIENCE_MS)) {
        must(recv(own, &got, sizeof got, 0), "receive");
        received++;
        if (got.number < expected) {
            repeated++;
            continue;
        }
        lost += got.number - expected;
        expected = got.number + 1;
        credit = expected + WINDOW;
        if (expected % CREDIT_STEP == 0) sendto(own, &credit, sizeof credit, 0, peer, sizeof(struct sockaddr_in));
    }
    printf("udp received %lu lost %lu repeated %lu\n", received, lost + !got.is_last, repeated);
    return 0;
}

static uint64_t checksum(uint64_t sum, const unsigned char *bytes, size_t count) {
    while (count--) sum = (sum ^ *bytes++) * 0x100000001b3;
    return sum;
}

static int tcp_send(const char *host) {
    int own;
    while (connect(own = socket(AF_INET, SOCK_STREAM, 0), address(host, STREAM_PORT), sizeof(struct sockaddr_in))) {
        close(own);
        usleep(20000);
    }
    uint64_t block[1024], state = 1, sum = 0, bytes = 0;
    do {
        for (size_t at = 0; at < sizeof block / sizeof *block; at++) block[at] = state = state * 6364136223846793005 + 1;
        must(write(own, block, sizeof block) == sizeof block ? 0 : -1, "write");
        sum = checksum(sum, (void *)block, sizeof block);
        bytes += sizeof block;
    } while (!stopped());
    shutdown(own, SHUT_WR);
    must(read(own, block, 1), "read");
    printf("tcp sent %lu bytes, checksum %lx\n", bytes, sum);
    return 0;
}

static int tcp_receive(void) {
    int door = bound(SOCK_STREAM, STREAM_PORT), count;
    listen(door, 1);
    int own = must(accept(door, NULL, NULL), "accept");
    puts("tcp running");
    unsigned char block[8192];
    uint64_t sum = 0, bytes = 0;
    for (; (count = must(read(own, block, sizeof block), "read")); bytes += count) sum = checksum(sum, block, count);
    printf("tcp received %lu bytes, checksum %lx\n", bytes, sum);
    return 0;
}

static int gate(const char *host) {
    int own = must(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP), "socket");
    struct sockaddr *peer = address(host, 0);
    struct icmphdr echo = {.type = ICMP_ECHO, .checksum = htons(0xf7ff)};
    must(connect(own, peer, sizeof(struct sockaddr_in)), "connect");
    /* Otherwise Linux asks for the gateway's Ethernet address only once a second. */
    must(write(open("/proc/sys/net/ipv4/neigh/eth0/retrans_time_ms", O_WRONLY), "50", 2), "write");
    char answer[100];
    do send(own, &echo, sizeof echo, 0);
    while (!readable(own, 50) || recv(own, answer, sizeof answer, 0) <= 0);
    return must(creat("/stop", 0600), "create") < 0;
}

int main(int count, char **words) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (count == 4 && !strcmp(words[1], "udp-send")) return udp_send(words[2], atoi(words[3]));
    if (count == 3 && !strcmp(words[1], "udp-receive")) return udp_receive(words[2]);
    if (count == 3 && !strcmp(words[1], "tcp-send")) return tcp_send(words[2]);
    if (count == 2 && !strcmp(words[1], "tcp-receive")) return tcp_receive();
    return count == 3 && !strcmp(words[1], "gate") ? gate(words[2]) : 2;
}
