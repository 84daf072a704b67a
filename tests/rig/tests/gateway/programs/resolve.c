/* Prints the addresses of each name, or that there is no such name, by the C library's resolver. */
#include <netdb.h>
#include <stdio.h>

int main(int count, char **names) {
    for (int i = 1; i < count; i++) {
        struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found = NULL;
        int status = getaddrinfo(names[i], NULL, &hints, &found);
        if (status != 0)
            puts(status == EAI_NONAME ? "no such name" : gai_strerror(status));
        for (char text[64]; found; found = found->ai_next) {
            getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
            puts(text);
        }
    }
}
