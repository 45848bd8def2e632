// Fit and transform with the JDK's default HttpClient, which sends `Upgrade: h2c`. Print both response bodies.
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Path;

public class WithJdk {
    public static void main(String[] arguments) throws Exception {
        HttpClient client = HttpClient.newHttpClient();
        String modelUrl = arguments[0];
        BodyPublisher rows = BodyPublishers.ofFile(Path.of(arguments[1]));
        post(client, modelUrl + "/fit?n_components=2", rows);
        // A publisher of unknown length is sent with chunked encoding.
        post(client, modelUrl + "/transform", BodyPublishers.fromPublisher(rows));
    }

    static void post(HttpClient client, String url, BodyPublisher body) throws Exception {
        HttpRequest request =
                HttpRequest.newBuilder(URI.create(url)).header("Content-Type", "application/json").POST(body).build();
        System.out.println(client.send(request, BodyHandlers.ofString()).body());
    }
}
