package com.github.copilotd.client;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.annotation.JsonProperty;
import com.fasterxml.jackson.annotation.JsonPropertyDescription;
import com.fasterxml.jackson.core.JsonProcessingException;
import java.math.BigDecimal;
import java.time.LocalDate;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.Test;

class JsonTest {
  enum Size { SMALL, LARGE }

  record Order(
      @JsonProperty("order_id") @JsonPropertyDescription("From the receipt.") long id,
      Size size,
      Map<String, Integer> counts,
      LocalDate due,
      Optional<String> note,
      @Nullable String coupon) {}

  record Tree(List<Tree> children) {}

  record Exact(long id, BigDecimal price, Optional<String> note) {}

  @Test
  void derivesASchemaInTheOrderOfTheComponents() {
    String want = """
        {"type":"object","properties":{
        "order_id":{"type":"integer","description":"From the receipt."},
        "size":{"type":"string","enum":["SMALL","LARGE"]},
        "counts":{"type":"object","additionalProperties":{"type":"integer"}},
        "due":{"type":"string","format":"date"},
        "note":{"type":["string","null"]},
        "coupon":{"type":["string","null"]}},
        "required":["order_id","size","counts","due"],"additionalProperties":false}""";
    assertEquals(want.replace("\n", ""), Json.parameterSchema(Order.class));
  }

  @Test
  void requiresEveryComponentOfAnAnswer() {
    String want = """
        {"type":"object","properties":{
        "id":{"type":"integer"},"price":{"type":"number"},"note":{"type":["string","null"]}},
        "required":["id","price","note"],"additionalProperties":false}""";
    assertEquals(want.replace("\n", ""), Json.answerSchema(Exact.class));
  }

  @Test
  void keepsARecursiveSchemaInOneDocument() {
    String schema = Json.parameterSchema(Tree.class);
    assertTrue(schema.startsWith("{\"type\":\"object\"") && schema.contains("{\"$ref\":\"#\"}"), schema);
  }

  @Test
  void refusesATypeThatIsNoObject() {
    var refusal = assertThrows(IllegalArgumentException.class, () -> Json.parameterSchema(String.class));
    assertEquals("java.lang.String is not a JSON object: wrap it in a record", refusal.getMessage());
  }

  @Test
  void keepsNumbersExact() throws JsonProcessingException {
    Exact read = Json.read("{\"id\":9007199254740993.0,\"price\":0.10}", Exact.class);
    assertEquals(new Exact(9007199254740993L, new BigDecimal("0.10"), Optional.empty()), read);
    assertEquals("{\"id\":9007199254740993,\"price\":0.10,\"note\":null}", Json.write(read));
  }

  @Test
  void refusesAnIntegerThatALongCannotHold() {
    for (String id : List.of("9223372036854775808", "1e19")) {
      assertThrows(JsonProcessingException.class, () -> Json.read("{\"id\":" + id + "}", Exact.class), id);
    }
  }
}
