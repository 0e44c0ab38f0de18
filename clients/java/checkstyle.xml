<?xml version="1.0"?>
<!DOCTYPE module PUBLIC "-//Checkstyle//DTD Checkstyle Configuration 1.3//EN"
  "https://checkstyle.org/dtds/configuration_1_3.dtd">
<!-- Layout and naming, after Google's style with longer lines. Error Prone looks for bugs. -->
<module name="Checker">
  <module name="FileTabCharacter"/>
  <module name="NewlineAtEndOfFile"/>
  <module name="LineLength">
    <property name="max" value="120"/>
  </module>
  <module name="RegexpSingleline">
    <property name="format" value="\s+$"/>
    <property name="message" value="Trailing space."/>
  </module>
  <module name="TreeWalker">
    <module name="AvoidStarImport"/>
    <module name="ConstantName"/>
    <module name="CustomImportOrder">
      <property name="customImportOrderRules" value="STATIC###THIRD_PARTY_PACKAGE"/>
      <property name="sortImportsInGroupAlphabetically" value="true"/>
    </module>
    <module name="HideUtilityClassConstructor"/>
    <module name="Indentation">
      <property name="basicOffset" value="2"/>
      <property name="caseIndent" value="2"/>
    </module>
    <module name="LeftCurly"/>
    <module name="LocalVariableName"/>
    <module name="MemberName"/>
    <module name="MethodLength">
      <property name="max" value="50"/>
    </module>
    <module name="MethodName"/>
    <module name="MissingJavadocMethod"/>
    <module name="MissingJavadocType"/>
    <module name="ModifierOrder"/>
    <module name="NeedBraces"/>
    <module name="OneStatementPerLine"/>
    <module name="ParameterName"/>
    <module name="RedundantModifier"/>
    <module name="RightCurly"/>
    <module name="TypeName"/>
    <module name="UnusedImports"/>
    <module name="UnusedLocalVariable"/>
    <module name="WhitespaceAfter"/>
  </module>
</module>
