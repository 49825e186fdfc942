import java.lang.instrument.ClassDefinition;
import java.lang.instrument.Instrumentation;
import javassist.ClassPool;
import javassist.CtClass;

/**
 * A Java agent that moves every socket of its JVM to the loopback address.
 *
 * <p>The shuffle handler and MapReduce's application master listen on every address and have no setting for it.
 * All of the JDK's TCP and UDP sockets are bound by one method, so this edits that method's argument. If the edit
 * fails, the JVM does not start.
 */
public final class LoopbackOnly {
    public static void premain(String options, Instrumentation jvm) throws Exception {
        CtClass net = ClassPool.getDefault().get("sun.nio.ch.Net");
        net.getMethod("bind", "(Ljava/net/ProtocolFamily;Ljava/io/FileDescriptor;Ljava/net/InetAddress;I)V")
            .insertBefore("if (!$3.isLoopbackAddress()) $3 = java.net.InetAddress.getLoopbackAddress();");
        jvm.redefineClasses(new ClassDefinition(Class.forName(net.getName()), net.toBytecode()));
    }
}
