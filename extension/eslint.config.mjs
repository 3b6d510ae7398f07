import typescript from 'typescript-eslint';

export default typescript.config(typescript.configs.recommendedTypeChecked, {
  languageOptions: { parserOptions: { projectService: true } },
  // Lumino's signals take a method and its object.
  rules: { '@typescript-eslint/unbound-method': 'off' },
});
