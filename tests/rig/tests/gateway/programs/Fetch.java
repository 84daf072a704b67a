import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse.BodyHandlers;

/** Fetches a greeting, then sends a download back, in each version of HTTP. */
public class Fetch {
    static HttpRequest.Builder to(String path) {
        return HttpRequest.newBuilder(URI.create("https://api.test" + path));
    }

    public static void main(String[] arguments) throws Exception {
        for (var version : new HttpClient.Version[] {HttpClient.Version.HTTP_1_1, HttpClient.Version.HTTP_2}) {
            var client = HttpClient.newBuilder().version(version).build();
            var greeting = client.send(to("/").build(), BodyHandlers.ofString());
            System.out.print(greeting.version() + " " + greeting.body());
            var bytes = client.send(to("/bytes/3000000").build(), BodyHandlers.ofByteArray()).body();
            var upload = to("/sink").POST(HttpRequest.BodyPublishers.ofByteArray(bytes)).build();
            System.out.print(client.send(upload, BodyHandlers.ofString()).body());
        }
    }
}
