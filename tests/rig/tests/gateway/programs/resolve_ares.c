/* As resolve.c, by c-ares. It uses TCP if OVER_TCP is set. */
#include <ares.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/select.h>

static void print(void *unused, int status, int timeouts, struct ares_addrinfo *found) {
    if (status != ARES_SUCCESS || timeouts > 0) {
        puts(status == ARES_ENOTFOUND && timeouts == 0 ? "no such name" : "failed or timed out");
        return;
    }
    for (struct ares_addrinfo_node *node = found->nodes; node; node = node->ai_next) {
        char text[64];
        getnameinfo(node->ai_addr, node->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
        puts(text);
    }
}

int main(int count, char **names) {
    ares_channel channel;
    struct ares_options options = {.flags = getenv("OVER_TCP") ? ARES_FLAG_USEVC : 0, .timeout = 30000};
    if (ares_init_options(&channel, &options, ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS) != ARES_SUCCESS)
        return 1;
    for (int i = 1; i < count; i++) {
        struct ares_addrinfo_hints hints = {.ai_family = AF_UNSPEC};
        ares_getaddrinfo(channel, names[i], NULL, &hints, print, NULL);
        for (;;) {
            fd_set readable, writable;
            struct timeval wait;
            FD_ZERO(&readable);
            FD_ZERO(&writable);
            int limit = ares_fds(channel, &readable, &writable);
            if (limit == 0)
                break;
            select(limit, &readable, &writable, NULL, ares_timeout(channel, NULL, &wait));
            ares_process(channel, &readable, &writable);
        }
    }
}
