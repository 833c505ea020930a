# Add to .gitlab-ci.yml. Set PLUGIN, and add ANTHROPIC_API_KEY as a masked CI/CD variable.
review:
  image: node:24
  timeout: 45m
  rules:
    # A merge request can change the workflow file, which is Python. Forks therefore get no run.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_MERGE_REQUEST_PROJECT_ID
    # Code Quality compares a merge request's findings with those of this run.
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    # A path in this repository, or a git URL pinned to a commit.
    PLUGIN: git+https://example.com/YOUR-COPY/pytest-dynworkflow@COMMIT
    GIT_DEPTH: "0" # --wf-since needs the base commit
  cache:
    key: dynworkflow-$CI_COMMIT_REF_SLUG
    fallback_keys:
      - dynworkflow-$CI_DEFAULT_BRANCH
    paths:
      - .pytest_cache/d/dynworkflow
    when: always # also when red
  before_script:
    - apt-get update && apt-get install --yes python3-venv
    - python3 -m venv /tmp/review
    - /tmp/review/bin/pip install "$PLUGIN"
    - npm install --global @anthropic-ai/claude-code
  script:
    # Ends before the job's own timeout, after which GitLab saves neither cache nor artifacts.
    - >-
      timeout 35m /tmp/review/bin/pytest workflows/review_codebase.py -n 8 --wf-agent claude
      --confcutdir=workflows -o addopts=
      --wf-max-cost 10 --wf-max-calls 300 --junitxml .dynamic-workflows/runs/junit.xml
      ${CI_MERGE_REQUEST_DIFF_BASE_SHA:+--wf-since "$CI_MERGE_REQUEST_DIFF_BASE_SHA"}
  artifacts:
    when: always
    expire_in: 14 days
    paths:
      - .dynamic-workflows/runs/review_codebase
    reports:
      codequality: .dynamic-workflows/runs/review_codebase/gl-code-quality-report.json
      junit: .dynamic-workflows/runs/junit.xml
