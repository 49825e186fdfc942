<configuration>
  <property><name>fs.defaultFS</name><value>@filesystem@</value></property>
  <property><name>hadoop.tmp.dir</name><value>@home@/data</value></property>
</configuration>
