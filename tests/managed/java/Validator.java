import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.URI;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.time.Instant;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredJws;

/**
 * Takes an unsigned JWT, or an MSK token whose signature it has recomputed.
 *
 * <p>In the JAAS option `folder`, a file named after each access key holds its secret, its session
 * token or a dash, its end in seconds, and its principal. Each login adds a line to `logins`.
 */
public class Validator implements AuthenticateCallbackHandler {
  private Path folder;

  private record Token(String value, String principalName, long lifetimeMs)
      implements OAuthBearerToken {
    public Set<String> scope() {
      return Set.of();
    }

    public Long startTimeMs() {
      return null;
    }
  }

  public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> jaas) {
    folder = Path.of((String) jaas.get(0).getOptions().get("folder"));
  }

  public void handle(Callback[] callbacks) throws IOException {
    for (Callback callback : callbacks) {
      if (callback instanceof OAuthBearerValidatorCallback login) {
        String value = login.tokenValue();
        try {
          login.token(
              value.contains(".") ? new OAuthBearerUnsecuredJws(value, "sub", "scope") : msk(value));
        } catch (GeneralSecurityException | IOException refusal) {
          note("refused " + refusal.getMessage());
          login.error("invalid_token", null, null);
        }
      } else if (callback instanceof OAuthBearerExtensionsValidatorCallback extensions) {
        Map<String, String> given = new TreeMap<>(extensions.inputExtensions().map());
        given.keySet().forEach(extensions::valid);
        note(extensions.token().principalName() + " " + given);
      }
    }
  }

  private synchronized void note(String line) throws IOException {
    Files.writeString(
        folder.resolve("logins"), line + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
  }

  private Token msk(String value) throws GeneralSecurityException, IOException {
    URI url = URI.create(new String(Base64.getUrlDecoder().decode(value), UTF_8));
    Map<String, String> query = new TreeMap<>();
    for (String pair : url.getRawQuery().split("&")) {
      query.put(pair.split("=")[0], URLDecoder.decode(pair.split("=")[1], UTF_8));
    }
    String signature = query.remove("X-Amz-Signature"), time = query.get("X-Amz-Date");
    require(query.remove("User-Agent") != null, "agent");
    String[] credential = query.get("X-Amz-Credential").split("/", 2);
    String[] known = Files.readString(folder.resolve(credential[0])).split(" ");
    String scope = time.substring(0, 8) + "/eu-west-1/kafka-cluster/aws4_request";
    require(scope.equals(credential[1]), "scope");
    require("kafka-cluster:Connect".equals(query.get("Action")), "action");
    require(known[1].equals(query.getOrDefault("X-Amz-Security-Token", "-")), "session");
    long end = Long.parseLong(known[2]) * 1000;
    require(System.currentTimeMillis() < end, "expired");

    List<String> pairs = new ArrayList<>();
    query.forEach((name, text) -> pairs.add(name + "=" + URLEncoder.encode(text, UTF_8)));
    String host = "host:kafka.eu-west-1.amazonaws.com\n";
    String request = String.join("\n", "GET", "/", String.join("&", pairs), host, "host", sha(""));
    byte[] key = ("AWS4" + known[0]).getBytes(UTF_8);
    for (String part : scope.split("/")) {
      key = hmac(key, part);
    }
    byte[] due = hmac(key, String.join("\n", "AWS4-HMAC-SHA256", time, scope, sha(request)));
    require(HexFormat.of().formatHex(due).equals(signature), "signature");
    Instant signed = Instant.from(DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX").parse(time));
    long lapse = signed.plusSeconds(Long.parseLong(query.get("X-Amz-Expires"))).toEpochMilli();
    return new Token(value, known[3], Math.min(end, lapse));
  }

  private static void require(boolean holds, String what) throws GeneralSecurityException {
    if (!holds) {
      throw new GeneralSecurityException(what);
    }
  }

  private static String sha(String text) throws GeneralSecurityException {
    return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
  }

  private static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
    Mac mac = Mac.getInstance("HmacSHA256");
    mac.init(new SecretKeySpec(key, "HmacSHA256"));
    return mac.doFinal(text.getBytes(UTF_8));
  }

  public void close() {}
}
