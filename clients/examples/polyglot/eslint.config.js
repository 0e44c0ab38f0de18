import library from "../../typescript/eslint.config.js";

export default [
  ...library,
  { languageOptions: { parserOptions: { project: ["tsconfig.json"], tsconfigRootDir: import.meta.dirname } } },
];
