package frame;

import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Marks a static method that takes a {@link Scene}. The method {@code sendBack} anywhere under the
 * package {@code classic} is the scenario {@code classic/send-back}.
 */
@Retention(RetentionPolicy.RUNTIME)
@Target(ElementType.METHOD)
public @interface Scenario {
  /** The runs that play it. The script {@code play} defines them. */
  String[] runs() default {"java4", "java5"};

  /** It waits for ten seconds or more, and so starts first. */
  boolean slow() default false;
}
