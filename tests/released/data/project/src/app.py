class Users:
    def find(self, name):
        return self.db.execute(f"SELECT * FROM users WHERE name = '{name}'")
